# tests/outside/test_weights.py drives it.
executable(
  'convert_weights',
  files('convert_weights.cpp'),
  dependencies: [models_dep, runtime_dep],
  override_options: test_options,
)
