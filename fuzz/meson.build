fuzz_parser_sources = files(
  'code_object_target.cpp',
  'discovery_target.cpp',
  'elf_writer.cpp',
  'exercise.cpp',
  'firmware_target.cpp',
  'model_seeds.cpp',
  'model_target.cpp',
  'protocol_target.cpp',
  'ptx_target.cpp',
  'trace_target.cpp',
  'vbios_target.cpp',
  'vfio_user_guest.cpp',
)

fuzz_deps = [models_dep, onnx_dep, runtime_dep, tensor_dep, workbench_dep]
fuzz_sources = files(
  'all_targets.cpp',
  'child.cpp',
  'mutator.cpp',
  'scratch.cpp',
  'search.cpp',
  'target.cpp',
)

fuzz_device_sources = files(
  'device/boot.cpp',
  'device/commands.cpp',
  'device/liar.cpp',
  'device/messages.cpp',
  'device/programs.cpp',
  'device/record.cpp',
  'device/workload.cpp',
)

fuzz_lib = static_library(
  'baregpu-fuzz',
  fuzz_sources + fuzz_parser_sources + fuzz_device_sources,
  dependencies: fuzz_deps + [dependency('liblzma'), dependency('libzstd')],
  # The time goes to the code under test.
  override_options: ['optimization=1'],
)
# Apart from the rest, so that a test can link other tables in their place.
fuzz_tables_lib = static_library(
  'baregpu-fuzz-tables',
  files('device_targets.cpp', 'parser_targets.cpp'),
  dependencies: fuzz_deps,
)
fuzz_dep = declare_dependency(link_with: [fuzz_lib, fuzz_tables_lib], dependencies: fuzz_deps)

if get_option('libfuzzer')
  executable('baregpu-fuzzer', 'libfuzzer_main.cpp', link_args: '-fsanitize=fuzzer', dependencies: fuzz_dep)
elif get_option('tests')
  # Only so that the compiler's warnings and clang-tidy see it.
  static_library('baregpu-fuzzer', 'libfuzzer_main.cpp', dependencies: fuzz_dep, override_options: ['optimization=0'])
endif
