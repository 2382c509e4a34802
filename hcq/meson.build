hcq_lib = static_library(
  'baregpu-hcq',
  files(
    'encoding.cpp',
  ),
  dependencies: bus_dep,
)
hcq_dep = declare_dependency(link_with: hcq_lib, dependencies: bus_dep)
