executable('matmul', files('matmul.cpp'), dependencies: [tensor_dep, runtime_dep])
executable('fashion_mnist', files('fashion_mnist.cpp'), dependencies: [mpi_dep, runtime_dep, dependency('zlib')])

# ci/ is a project of its own. Built here too, it gets this build's warnings and lint.
executable('test_scale', files('ci/test_scale.cpp'), dependencies: [tensor_dep, runtime_dep], override_options: ['optimization=0'])
