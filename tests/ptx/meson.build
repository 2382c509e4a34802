test(
  'ptx',
  executable(
    'test_ptx',
    files('test_ptx.cpp'),
    dependencies: [test_dep, ptx_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
  timeout: 300,
)
