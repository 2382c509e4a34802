# For tests/outside/test_onnx.py.
executable('node_tests', files('node_tests.cpp'), dependencies: [onnx_dep, runtime_dep], override_options: test_options)
