test(
  'nv',
  executable(
    'test_nv',
    files('test_boot.cpp', 'test_kernels.cpp', 'test_loader.cpp'),
    dependencies: [test_dep, runtime_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
  timeout: 600,
)
