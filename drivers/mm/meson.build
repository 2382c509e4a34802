mm_lib = static_library(
  'baregpu-mm',
  files(
    'address_space.cpp',
    'range_allocator.cpp',
    'vram.cpp',
  ),
  dependencies: bus_dep,
)
mm_dep = declare_dependency(link_with: mm_lib, dependencies: bus_dep)
