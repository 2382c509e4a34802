test(
  'mock amd',
  executable(
    'test_mock_amd',
    files('bench.cpp', 'test_engines.cpp', 'test_omissions.cpp', 'test_scenarios.cpp', '../hcq/rig.cpp'),
    dependencies: [test_dep, runtime_dep],
    override_options: test_options,
  ),
  env: {'BAREGPU_TEST_KERNELS': meson.project_source_root() / 'tests/hcq/kernels.c'},
  suite: 'sanitize',
  timeout: 600,
)
