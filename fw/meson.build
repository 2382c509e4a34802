libcurl = dependency('libcurl', required: get_option('curl'))
fw_lib = static_library(
  'baregpu-fw',
  files(
    'amd_containers.cpp',
    'amd_discovery.cpp',
    'amd_firmware.cpp',
    'decompress.cpp',
    libcurl.found() ? 'download.cpp' : 'no_download.cpp',
    'fetch.cpp',
    'formats.cpp',
    'manifest.cpp',
    'nv_firmware.cpp',
    'nv_vbios.cpp',
    'source.cpp',
    'verify.cpp',
  ),
  cpp_args: line_coverage_args,
  dependencies: [
    hw_dep,
    dependency('dl'),
    libcurl.partial_dependency(compile_args: true, includes: true),
    dependency('liblzma'),
    dependency('libzstd'),
  ],
)
fw_dep = declare_dependency(link_with: fw_lib, dependencies: hw_dep)
