cpu_lib = static_library(
  'baregpu-cpu',
  files('cpu.cpp', 'kernel.cpp', 'mapping.cpp', 'queue.cpp', 'relocation.cpp', 'thread_pool.cpp'),
  dependencies: [hcq_dep, dependency('dl')],
)
cpu_dep = declare_dependency(link_with: cpu_lib, dependencies: hcq_dep)
