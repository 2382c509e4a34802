usb_lib = static_library(
  'baregpu-usb',
  files('controller.cpp', 'enumeration.cpp', 'function.cpp', 'libusb_device.cpp', 'pipe.cpp', 'sram_stream.cpp'),
  dependencies: [bus_dep, dependency('libusb-1.0', include_type: 'system')],
)
usb_dep = declare_dependency(link_with: usb_lib, dependencies: bus_dep)
