# Without this, each test file pays to compile doctest's exception handling around every assertion.
doctest_dep = declare_dependency(
  dependencies: dependency('doctest'),
  compile_args: ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS', '-DDOCTEST_CONFIG_USE_STD_HEADERS'],
)
test_support_lib = static_library(
  'test-support',
  files('main.cpp', 'support.cpp'),
  dependencies: [doctest_dep, base_dep],
  override_options: test_options,
)
test_dep = declare_dependency(link_whole: test_support_lib, dependencies: [doctest_dep, base_dep])
