project(
  'baregpu',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  # Most of a file's compile time goes to the headers that it shares with its neighbours, hence the unity build.
  default_options: ['cpp_std=c++20', 'warning_level=2', 'optimization=2', 'debug=false', 'unity=on', 'unity_size=16'],
)

cxx = meson.get_compiler('cpp')
add_project_arguments(
  cxx.get_supported_arguments(
    '-Wnon-virtual-dtor',
    '-Woverloaded-virtual',
    # Designated initialisers leave members at their defaults on purpose.
    '-Wno-missing-field-initializers',
    # GCC takes each file of a unity build for a header.
    '-Wno-subobject-linkage',
    # A unity file includes its sources by way of the build folder, which assertions need not name.
    '-fmacro-prefix-map=@0@/../='.format(meson.global_build_root()),
  ),
  language: 'cpp',
)
if cxx.get_id() == 'gcc' and cxx.version().version_compare('<13')
  # GCC 12 reports these falsely inside std::string and std::vector when it optimises.
  add_project_arguments('-Wno-restrict', '-Wno-stringop-overflow', '-Wno-array-bounds', language: 'cpp')
endif
if cxx.get_id() == 'clang' and cxx.get_define('_GLIBCXX_RELEASE', prefix: '#include <cstddef>') == '12'
  # That library's own std::stable_sort calls a function that it deprecates.
  add_project_arguments('-Wno-deprecated-declarations', language: 'cpp')
endif

# For the libraries whose lines scripts/fuzz counts.
line_coverage_args = []
if get_option('libfuzzer')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
  add_project_link_arguments('-fprofile-instr-generate', language: 'cpp')
  line_coverage_args = ['-fprofile-instr-generate', '-fcoverage-mapping', '-fcoverage-compilation-dir=.']
endif

includes = include_directories('.', 'include')

# In the order of the layers in docs/architecture.md.
subdir('base')
subdir('hw')
subdir('fw')

subdir('drivers/bus')
subdir('drivers/pci')
subdir('drivers/mm')
subdir('drivers/usb')

subdir('hcq')
subdir('drivers/cpu')
subdir('drivers/nv')
subdir('drivers/nvk')
subdir('drivers/am')

subdir('mock')

subdir('compiler')
subdir('tensor')
subdir('tensor/models')
subdir('tensor/onnx')
subdir('runtime')
subdir('workbench')

subdir('fuzz')
subdir('cli')
# Declared here so that it lies at the top of the build folder.
baregpu = executable(
  'baregpu',
  'cli/main.cpp',
  cpp_args: '-DBAREGPU_VERSION="@0@"'.format(meson.project_version()),
  dependencies: cli_dep,
  override_options: cli_options,
  install: not meson.is_subproject(),
)

public_libs = [base_lib, hcq_lib, tensor_lib, models_lib, runtime_lib]
if meson.is_subproject()
  # The parent links the static libraries, sees only the public headers, and installs nothing of ours.
  public_includes = include_directories('include')
  baregpu_dep = declare_dependency(link_with: public_libs, include_directories: public_includes)
  meson.override_dependency('baregpu', baregpu_dep)
  meson.override_dependency('baregpu-mpi', declare_dependency(link_with: mpi_lib, dependencies: baregpu_dep))
  meson.override_find_program('baregpu', baregpu)
  subdir_done()
endif

subdir('packaging')
subdir('examples')
subdir('bench')

if get_option('tests')
  subdir('tests')
endif
