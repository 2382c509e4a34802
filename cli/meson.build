cli_sources = files(
  'commands.cpp',
  'main.cpp',
  'output.cpp',
)
cli_deps = [
  base_dep,
  dependency('CLI11'),
  dependency('nlohmann_json'),
]
