cli_sources = files(
  'boot.cpp',
  'commands.cpp',
  'fw.cpp',
  'device_command.cpp',
  'launch.cpp',
  'launch_argument.cpp',
  'main.cpp',
  'output.cpp',
  'queue_checks.cpp',
  'selftest.cpp',
)
cli_deps = [
  base_dep,
  fw_dep,
  runtime_dep,
  tensor_dep,
  dependency('CLI11'),
  dependency('nlohmann_json'),
]
