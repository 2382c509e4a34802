libusb = dependency('libusb-1.0', required: get_option('usb'), include_type: 'system')
usb_lib = static_library(
  'baregpu-usb',
  files('controller.cpp', 'enumeration.cpp', 'function.cpp', 'pipe.cpp', 'sram_stream.cpp'),
  files(libusb.found() ? 'libusb_device.cpp' : 'no_libusb.cpp'),
  dependencies: [bus_dep, libusb],
)
usb_dep = declare_dependency(link_with: usb_lib, dependencies: bus_dep)
