executable('gpu_kernel', files('gpu_kernel.cpp'), dependencies: [tensor_dep, runtime_dep])
executable('workload', files('workload.cpp'), dependencies: [tensor_dep, runtime_dep])
