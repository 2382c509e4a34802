test(
  'tensor operations',
  executable(
    'test_tensor_ops',
    files('test_tensor_ops.cpp'),
    dependencies: [test_dep, tensor_dep, runtime_dep],
    override_options: test_options,
  ),
  timeout: 300,
)

# For tests/outside/test_operators.py.
executable(
  'operator_table',
  files('operator_table.cpp'),
  dependencies: [tensor_dep, runtime_dep],
  override_options: test_options,
)
