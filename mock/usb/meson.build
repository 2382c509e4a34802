mock_usb_lib = static_library(
  'baregpu-mock-usb',
  files('bridge.cpp', 'fabric.cpp', 'firmware.cpp'),
  dependencies: mock_core_dep,
)
mock_usb_dep = declare_dependency(link_with: mock_usb_lib, dependencies: mock_core_dep)
