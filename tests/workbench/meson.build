test(
  'workbench',
  executable(
    'test_workbench',
    files('test_decoders.cpp'),
    dependencies: [test_dep, workbench_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
)
