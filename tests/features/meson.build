# The files that a build takes in place of those whose optional dependency is missing.
test(
  'absent features',
  executable(
    'test_features',
    files('test_features.cpp', '../../drivers/usb/no_libusb.cpp', '../../fw/no_download.cpp'),
    dependencies: [test_dep, bus_dep],
    override_options: test_options,
  ),
)
