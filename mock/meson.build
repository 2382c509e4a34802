subdir('amdgcn')
subdir('core')
subdir('ptx')
subdir('nv')
subdir('nvk')
subdir('serve')
subdir('usb')
subdir('amd')

mock_deps = [
  mock_core_dep,
  mock_nv_dep,
  mock_nvk_dep,
  mock_amd_dep,
]
mock_lib = static_library('baregpu-mock', files('chips.cpp', 'field_scenarios.cpp'), dependencies: mock_deps)
mock_dep = declare_dependency(link_with: mock_lib, dependencies: mock_deps)
