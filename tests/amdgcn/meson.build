# Lets the checks in tests/outside reach the decoder and the emulator without a mock GPU around them.
shared_module('amdgcn_probe', files('probe.cpp'), dependencies: amdgcn_dep, override_options: test_options)

test(
  'amdgcn',
  executable(
    'test_amdgcn',
    files('test_emulator.cpp'),
    dependencies: [test_dep, amdgcn_dep],
    override_options: test_options,
  ),
  suite: 'sanitize',
  timeout: 300,
)
