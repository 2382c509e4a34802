test(
  'base',
  executable(
    'test_base',
    files('test_base.cpp'),
    dependencies: [test_dep, bus_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
)
