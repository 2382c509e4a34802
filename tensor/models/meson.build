models_sources = files(
  'architecture.cpp',
  'catalog.cpp',
  'chunk_reader.cpp',
  'decoder.cpp',
  'gguf.cpp',
  'input_file.cpp',
  'language_model.cpp',
  'loader.cpp',
  'safetensors.cpp',
  'sampling.cpp',
  'streaming.cpp',
  'template.cpp',
  'template_parser.cpp',
  'template_values.cpp',
  'text_steps.cpp',
  'tokenizer.cpp',
  'tokenizer_files.cpp',
  'value.cpp',
  'weight.cpp',
)
models_lib = static_library(
  'baregpu-models',
  models_sources,
  dependencies: [
    tensor_dep,
    dependency('libpcre2-8'),
    dependency('liburing'),
    dependency('libutf8proc'),
    dependency('nlohmann_json'),
  ],
  # The time goes to kernels and the disk, not to this code.
  override_options: ['optimization=1'],
)
models_dep = declare_dependency(link_with: models_lib, dependencies: tensor_dep)
