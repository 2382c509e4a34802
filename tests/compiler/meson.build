compiler_test_deps = [test_dep, tensor_dep, runtime_dep]

test(
  'compiler',
  executable('test_compiler', files('test_back_ends.cpp', 'test_index.cpp'), dependencies: compiler_test_deps, override_options: test_options),
  timeout: 300,
)
test(
  'replay allocations',
  executable('test_host_allocations', files('test_host_allocations.cpp'), dependencies: compiler_test_deps, override_options: test_options),
  timeout: 300,
)

test_kernels = executable(
  'test_kernels',
  files('reference.cpp', 'rig.cpp', 'test_evaluation.cpp', 'test_jit.cpp', 'test_math.cpp', 'test_random_graphs.cpp'),
  dependencies: compiler_test_deps,
  override_options: test_options,
)
# One device for each instruction set.
foreach device : ['cpu', 'mock:gfx1100', 'mock:gfx1201', 'mock:gfx950', 'mock:ad102']
  test('kernels on ' + device.replace(':', ' '), test_kernels, env: {'BAREGPU_DEVICE': device}, timeout: 1800)
endforeach
