nvk_lib = static_library(
  'baregpu-nvk',
  files(
    'allocation.cpp',
    'card.cpp',
    'client.cpp',
    'open.cpp',
    'system.cpp',
  ),
  dependencies: nv_dep,
)
nvk_dep = declare_dependency(link_with: nvk_lib, dependencies: nv_dep)
