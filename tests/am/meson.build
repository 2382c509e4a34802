test(
  'am',
  executable(
    'test_am',
    files('rig.cpp', 'test_boot.cpp', 'test_loader.cpp', 'test_recovery.cpp'),
    dependencies: [test_dep, runtime_dep],
    override_options: test_options,
  ),
  env: {'BAREGPU_TEST_KERNELS': meson.current_source_dir() / 'kernels.c'},
  suite: 'sanitize',
  timeout: 600,
)
