test(
  'fuzz',
  executable('test_fuzz', files('test_fuzz.cpp', 'test_lies.cpp'), dependencies: [test_dep, fuzz_dep], override_options: test_options),
  env: {'BAREGPU_TEST_FINDINGS': meson.current_source_dir() / 'findings', 'BAREGPU_LOG': 'error'},
  suite: 'sanitize',
  timeout: 300,
)

# The whole program, with broken targets in place of the real ones.
executable(
  'broken_baregpu',
  'broken_targets.cpp',
  objects: baregpu.extract_all_objects(recursive: false),
  dependencies: cli_dep,
  override_options: test_options,
)
