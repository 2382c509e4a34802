test(
  'hw',
  executable(
    'test_hw',
    files('test_hw.cpp'),
    dependencies: [test_dep, hw_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
)
