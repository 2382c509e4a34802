mock_core_lib = static_library(
  'baregpu-mock-core',
  files(
    'buffer_checker.cpp',
    'card.cpp',
    'card_function.cpp',
    'config_space.cpp',
    'host.cpp',
    'options.cpp',
    'playback.cpp',
    'queue_order.cpp',
    'report.cpp',
    'sparse_memory.cpp',
    'virtual_clock.cpp',
  ),
  dependencies: bus_dep,
)
mock_core_dep = declare_dependency(link_with: mock_core_lib, dependencies: bus_dep)
