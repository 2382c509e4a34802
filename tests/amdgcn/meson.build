# Lets the checks in tests/outside reach the decoder and the emulator without a mock GPU around them.
shared_module('amdgcn_probe', files('probe.cpp'), dependencies: amdgcn_dep, override_options: test_options)

test(
  'amdgcn',
  executable(
    'test_amdgcn',
    files('test_buffers.cpp', 'test_emulator.cpp'),
    dependencies: [test_dep, runtime_dep, amdgcn_dep],
    override_options: test_options,
  ),
  env: {'BAREGPU_TEST_KERNELS': meson.project_source_root() / 'tests/hcq/kernels.c'},
  suite: 'sanitize',
  timeout: 300,
)
