fw_lib = static_library(
  'baregpu-fw',
  files(
    'amd_containers.cpp',
    'amd_discovery.cpp',
    'amd_firmware.cpp',
    'decompress.cpp',
    'formats.cpp',
    'manifest.cpp',
    'source.cpp',
  ),
  dependencies: [hw_dep, dependency('libzstd'), dependency('liblzma')],
)
fw_dep = declare_dependency(link_with: fw_lib, dependencies: hw_dep)
