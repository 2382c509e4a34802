executable('matmul', files('matmul.cpp'), dependencies: [tensor_dep, runtime_dep])
