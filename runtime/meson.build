runtime_deps = [
  am_dep,
  cpu_dep,
  fw_dep,
  mock_dep,
  nv_dep,
  nvk_dep,
  mock_serve_dep,
  mock_usb_dep,
  pci_dep,
  usb_dep,
]
runtime_sources = files(
  'buffer_observer.cpp',
  'deferring_function.cpp',
  'drivers.cpp',
  'mock_gpu.cpp',
  'open.cpp',
  'register_map.cpp',
  'server_link.cpp',
  'target.cpp',
  'trace_decoder.cpp',
)
runtime_lib = static_library('baregpu-runtime', runtime_sources, dependencies: runtime_deps)
runtime_dep = declare_dependency(link_with: runtime_lib, dependencies: runtime_deps)
