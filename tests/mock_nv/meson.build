test(
  'mock nvidia',
  executable(
    'test_mock_nv',
    files('bench.cpp', 'test_channels.cpp', 'test_kernel_driver.cpp', 'test_launches.cpp', 'test_omissions.cpp'),
    dependencies: [test_dep, runtime_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
  timeout: 600,
)
