tensor_sources = files(
  'attention.cpp',
  'autograd.cpp',
  'axes.cpp',
  'basic_ops.cpp',
  'convolution.cpp',
  'distributed.cpp',
  'einsum.cpp',
  'elementwise.cpp',
  'gradient_rules.cpp',
  'layers.cpp',
  'movement.cpp',
  'optimizers.cpp',
  'polynomial.cpp',
  'random.cpp',
  'real_functions.cpp',
  'reductions.cpp',
  'device_state.cpp',
  'evaluate.cpp',
  'jit.cpp',
  'npy.cpp',
  'plan.cpp',
  'primitives.cpp',
  'tensor.cpp',
  'trace.cpp',
)
tensor_deps = [
  compiler_dep,
  hcq_dep,
]
tensor_lib = static_library('baregpu-tensor', tensor_sources, dependencies: tensor_deps)
tensor_dep = declare_dependency(link_with: tensor_lib, dependencies: tensor_deps)

# A library of its own, so that programs that do not use MPI do not load it.
mpi = dependency('mpi', language: 'cpp', required: get_option('mpi'), include_type: 'system')
mpi_lib = static_library(
  'baregpu-mpi',
  files('mpi.cpp'),
  cpp_args: mpi.found() ? ['-DBAREGPU_HAS_MPI'] : [],
  dependencies: [tensor_dep, mpi],
)
mpi_dep = declare_dependency(link_with: mpi_lib, dependencies: tensor_dep)
