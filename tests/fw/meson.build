test(
  'fw',
  executable(
    'test_fw',
    files('test_amd.cpp', 'test_source.cpp'),
    dependencies: [test_dep, fw_dep, dependency('liblzma'), dependency('libzstd')],
    override_options: test_options,
  ),
  suite: 'sanitize',
  timeout: 300,
)
