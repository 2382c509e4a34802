cli_sources = files(
  'commands.cpp',
  'fw.cpp',
  'main.cpp',
  'output.cpp',
)
cli_deps = [
  base_dep,
  fw_dep,
  dependency('CLI11'),
  dependency('nlohmann_json'),
]
