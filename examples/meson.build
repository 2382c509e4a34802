executable('matmul', files('matmul.cpp'), dependencies: [tensor_dep, runtime_dep])
executable('fashion_mnist', files('fashion_mnist.cpp'), dependencies: [mpi_dep, runtime_dep, dependency('zlib')])
