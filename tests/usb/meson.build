test(
  'usb',
  executable('test_usb', files('test_usb.cpp'), dependencies: [test_dep, runtime_dep], override_options: test_options),
  suite: 'sanitize',
  timeout: 300,
)

# For tests/outside/test_usb.py.
executable(
  'usbfs_server',
  files('usbfs_server.cpp'),
  dependencies: [runtime_dep, dependency('nlohmann_json'), dependency('umockdev-1.0', include_type: 'system')],
  override_options: test_options,
)
