tensor_sources = files(
  'basic_ops.cpp',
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
