fuzz_parser_sources = files(
  'parser_targets.cpp',
)

fuzz_deps = [models_dep, onnx_dep, runtime_dep, tensor_dep]
fuzz_sources = files(
  'all_targets.cpp',
  'target.cpp',
)

fuzz_device_sources = files(
  'device/boot.cpp',
  'device/commands.cpp',
  'device/liar.cpp',
  'device/programs.cpp',
  'device/record.cpp',
  'device/workload.cpp',
  'device_targets.cpp',
)

fuzz_lib = static_library(
  'baregpu-fuzz',
  fuzz_sources + fuzz_parser_sources + fuzz_device_sources,
  dependencies: fuzz_deps,
)
fuzz_dep = declare_dependency(link_with: fuzz_lib, dependencies: fuzz_deps)

if get_option('libfuzzer')
  executable('baregpu-fuzzer', 'libfuzzer_main.cpp', link_args: '-fsanitize=fuzzer', dependencies: fuzz_dep)
endif
