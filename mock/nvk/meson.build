mock_nvk_lib = static_library(
  'baregpu-mock-nvk',
  files('heap.cpp', 'module.cpp', 'objects.cpp', 'page_tables.cpp', 'uvm.cpp'),
  dependencies: mock_nv_dep,
)
mock_nvk_dep = declare_dependency(link_with: mock_nvk_lib, dependencies: mock_nv_dep)
