test(
  'mock',
  executable(
    'test_mock',
    files('test_core.cpp', 'test_mock_gpu.cpp', 'test_servers.cpp', 'test_trace.cpp', 'toy_card.cpp'),
    dependencies: [test_dep, runtime_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
  timeout: 300,
)
