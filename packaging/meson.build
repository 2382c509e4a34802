prefix = get_option('prefix')
datadir = get_option('datadir')

# Shared libraries are linked from the static ones, so nothing is compiled twice. scripts/exports.py writes the maps.
shared_options = {'version': meson.project_version(), 'soversion': '0', 'install': true}
shared_lib = shared_library(
  'baregpu',
  link_whole: public_libs,
  link_args: ['-Wl,--gc-sections', '-Wl,--version-script=' + meson.current_source_dir() / 'baregpu.map'],
  link_depends: 'baregpu.map',
  kwargs: shared_options,
)
shared_mpi_lib = shared_library(
  'baregpu-mpi',
  objects: mpi_lib.extract_all_objects(recursive: false),
  link_with: [shared_lib, base_lib],
  dependencies: mpi,
  link_args: ['-Wl,--gc-sections', '-Wl,--version-script=' + meson.current_source_dir() / 'baregpu-mpi.map'],
  link_depends: 'baregpu-mpi.map',
  install_rpath: '$ORIGIN',
  kwargs: shared_options,
)
install_subdir('../include/baregpu', install_dir: get_option('includedir'))

# The libraries are named as text, or Meson would make users install the headers of all that they link.
pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'baregpu',
  description: 'GPU drivers in user space, mock GPUs and tensors (C++20)',
  libraries: ['-L${libdir}', '-lbaregpu'],
)
pkgconfig.generate(
  name: 'baregpu-mpi',
  description: 'All-reduce across processes for baregpu',
  libraries: ['-L${libdir}', '-lbaregpu-mpi'],
  requires: 'baregpu',
)

cmake_dir = prefix / get_option('libdir') / 'cmake/baregpu'
cmake_values = {
  'version': meson.project_version(),
  'cmake_dir': cmake_dir,
  'bindir': prefix / get_option('bindir'),
  'libdir': prefix / get_option('libdir'),
  'includedir': prefix / get_option('includedir'),
  'soversion': shared_options['soversion'],
}
foreach name : ['baregpu-config.cmake', 'baregpu-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: cmake_values,
    format: 'cmake@',
    install_dir: cmake_dir,
  )
endforeach

install_data('60-baregpu-usb.rules', '60-baregpu-vfio.rules', install_dir: 'lib/udev/rules.d')
install_data('baregpu.sysusers', rename: 'baregpu.conf', install_dir: 'lib/sysusers.d')
install_data('../LICENSE', '../hw/NOTICE', '../README.md', install_dir: datadir / 'doc/baregpu')
install_subdir('../docs', install_dir: datadir / 'doc/baregpu')
install_subdir('../examples/ci', install_dir: datadir / 'doc/baregpu/examples', exclude_directories: ['build'])
installed = [baregpu, shared_lib, shared_mpi_lib]

if meson.can_run_host_binaries()
  # It has the program's own commands, and another main().
  describe_commands = executable(
    'describe_commands',
    files('describe_commands.cpp'),
    dependencies: cli_dep,
    override_options: ['optimization=0'],
  )
  foreach format, place : {
    'man': ['baregpu.1', get_option('mandir') / 'man1'],
    'bash': ['baregpu', datadir / 'bash-completion/completions'],
    'zsh': ['_baregpu', datadir / 'zsh/site-functions'],
  }
    installed += custom_target(
      output: place[0],
      command: [describe_commands, '@INPUT@', meson.project_version()],
      input: 'baregpu.' + format + '.in',
      capture: true,
      install: true,
      install_dir: place[1],
    )
  endforeach
endif

# Builds what `meson install` needs, without the tests.
alias_target('product', installed)
