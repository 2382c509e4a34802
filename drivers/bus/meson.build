bus_lib = static_library(
  'baregpu-bus',
  files(
    'pci_function.cpp',
    'replay_function.cpp',
    'shared_segment.cpp',
    'trace.cpp',
    'trace_compare.cpp',
    'trace_import.cpp',
    'tracing_function.cpp',
    'tracing_usb.cpp',
    'window.cpp',
  ),
  dependencies: base_dep,
)
bus_dep = declare_dependency(link_with: bus_lib, dependencies: base_dep)
