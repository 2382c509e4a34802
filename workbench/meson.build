workbench_sources = files(
  'drivers.cpp',
  'guard.cpp',
  'messages.cpp',
  'names.cpp',
)
workbench_lib = static_library('baregpu-workbench', workbench_sources, dependencies: runtime_dep)
workbench_dep = declare_dependency(link_with: workbench_lib, dependencies: runtime_dep)
