base_deps = [dependency('fmt'), dependency('threads')]
base_lib = static_library(
  'baregpu-base',
  files(
    'bytes.cpp',
    'clock.cpp',
    'dtype.cpp',
    'elf.cpp',
    'environment.cpp',
    'error.cpp',
    'file.cpp',
    'half.cpp',
    'hash.cpp',
    'log.cpp',
    'mapping.cpp',
    'profile.cpp',
    'socket.cpp',
    'temporary_folder.cpp',
    'text.cpp',
  ),
  include_directories: includes,
  dependencies: base_deps + [dependency('libcrypto'), dependency('nlohmann_json'), dependency('zlib')],
)
base_dep = declare_dependency(link_with: base_lib, include_directories: includes, dependencies: base_deps)
