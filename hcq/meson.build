hcq_lib = static_library(
  'baregpu-hcq',
  files(
    'command_list.cpp',
    'counter.cpp',
    'device.cpp',
    'encoding.cpp',
    'engine.cpp',
    'memory_pool.cpp',
    'peers.cpp',
    'profiler.cpp',
    'program.cpp',
    'timeline.cpp',
    'transfer.cpp',
    'work_queue.cpp',
  ),
  dependencies: bus_dep,
)
hcq_dep = declare_dependency(link_with: hcq_lib, dependencies: bus_dep)
