test(
  'mm',
  executable(
    'test_mm',
    files('test_mm.cpp'),
    dependencies: [test_dep, mm_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
)
