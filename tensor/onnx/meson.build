onnx_sources = files(
  'call.cpp',
  'elementwise.cpp',
  'external_data.cpp',
  'images.cpp',
  'indexing.cpp',
  'interpreter.cpp',
  'layers.cpp',
  'model.cpp',
  'movement.cpp',
  'reductions.cpp',
  'resize.cpp',
  'value.cpp',
  'weights.cpp',
)
cxx.has_header('protozero/pbf_reader.hpp', required: true)
# It only builds tensor graphs, so it needs no speed.
onnx_lib = static_library('baregpu-onnx', onnx_sources, dependencies: models_dep, override_options: ['optimization=1'])
onnx_dep = declare_dependency(link_with: onnx_lib, dependencies: models_dep)
