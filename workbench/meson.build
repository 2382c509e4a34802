workbench_sources = files(
  'amd_faults.cpp',
  'amd_probe.cpp',
  'drivers.cpp',
  'guard.cpp',
  'messages.cpp',
  'names.cpp',
  'nvidia_probe.cpp',
  'nvidia_sensors.cpp',
  'packets.cpp',
  'page_formats.cpp',
  'page_tables.cpp',
  'pm4.cpp',
  'probe.cpp',
  'pushbuffer.cpp',
  'registers.cpp',
  'rings.cpp',
  'sdma.cpp',
  'session.cpp',
  'shared_function.cpp',
  'stages.cpp',
)
workbench_lib = static_library('baregpu-workbench', workbench_sources, dependencies: runtime_dep)
workbench_dep = declare_dependency(link_with: workbench_lib, dependencies: runtime_dep)
