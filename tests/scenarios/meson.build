test(
  'scenarios',
  executable(
    'test_scenarios',
    files('../am/rig.cpp', 'test_scenarios.cpp', 'test_sweeps.cpp'),
    dependencies: [test_dep, runtime_dep],
    override_options: test_options,
  ),
  env: {'BAREGPU_TEST_KERNELS': meson.current_source_dir() / 'kernels.c'},
  suite: 'sanitize',
  timeout: 1800,
)
