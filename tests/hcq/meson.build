# One conformance suite, run on each device.
conformance_lib = static_library(
  'conformance',
  files('rig.cpp', 'test_kernels.cpp', 'test_memory.cpp', 'test_signals.cpp'),
  dependencies: [doctest_dep, runtime_dep],
  override_options: test_options,
)
test_hcq_cpu = executable('test_hcq_cpu', link_whole: conformance_lib, dependencies: [test_dep, runtime_dep])
test_hcq = executable(
  'test_hcq',
  files('test_faults.cpp'),
  link_whole: conformance_lib,
  dependencies: [test_dep, runtime_dep],
  override_options: test_options,
)

conformance_devices = [
  'cpu',
  'mock:gfx1100,fault=endless-after',
  'mock:gfx1200,start=dirty',
  'mock:gfx1201,start=amdgpu,bar=256M',
  'mock:gfx942,start=warm',
  'mock:gfx950,fault=harvested',
  'mock:ga102',
  'mock:ad102',
  'mock:gh100',
  'mock:gb202',
  'mock-nvidia:gh100,start=570',
  'mock-nvidia:ad102,start=580',
  'mock-usb:gfx1100',
]
# The sanitizers make a mock 25 times slower, so they get one device of each vendor.
sanitized_devices = ['cpu', 'mock:gfx1100,fault=endless-after', 'mock:ad102']
foreach device : conformance_devices
  test(
    'hcq on ' + device.replace(':', ' '),
    device == 'cpu' ? test_hcq_cpu : test_hcq,
    env: {'BAREGPU_DEVICE': device, 'BAREGPU_TEST_KERNELS': meson.current_source_dir() / 'kernels.c'},
    suite: device in sanitized_devices ? ['sanitize'] : [],
    timeout: 600,
  )
endforeach

test(
  'peers',
  executable('test_peers', files('test_peers.cpp'), dependencies: [test_dep, runtime_dep], override_options: test_options),
  suite: 'sanitize',
  timeout: 300,
)

test(
  'missing wait',
  executable(
    'test_missing_wait',
    files('test_missing_wait.cpp'),
    link_with: conformance_lib,
    dependencies: [test_dep, runtime_dep],
    override_options: test_options,
  ),
  env: {'BAREGPU_TEST_KERNELS': meson.current_source_dir() / 'kernels.c'},
  suite: 'sanitize',
  timeout: 300,
)

# tests/outside/test_served_findings.py also runs this on served mocks.
test_buffer_checks = executable(
  'test_buffer_checks',
  files('test_buffer_checks.cpp'),
  link_with: conformance_lib,
  dependencies: [test_dep, runtime_dep],
  override_options: test_options,
)
foreach device : ['mock:gfx1100', 'mock:gfx942', 'mock:ad102', 'mock-nvidia:gh100']
  test(
    'buffer checks on ' + device.replace(':', ' '),
    test_buffer_checks,
    env: {'BAREGPU_DEVICE': device, 'BAREGPU_TEST_KERNELS': meson.current_source_dir() / 'kernels.c'},
    suite: device in ['mock:gfx1100', 'mock:ad102'] ? ['sanitize'] : [],
    timeout: 300,
  )
endforeach
