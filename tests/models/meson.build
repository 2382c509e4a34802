# tests/outside/test_model_files.py and test_language_models.py drive it.
executable(
  'convert_weights',
  files('convert_weights.cpp'),
  dependencies: [models_dep, runtime_dep],
  override_options: test_options,
)
