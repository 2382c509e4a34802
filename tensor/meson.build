tensor_sources = files(
  'npy.cpp',
)
tensor_deps = [
  hcq_dep,
]
tensor_lib = static_library('baregpu-tensor', tensor_sources, dependencies: tensor_deps)
tensor_dep = declare_dependency(link_with: tensor_lib, dependencies: tensor_deps)
