mock_serve_lib = static_library(
  'baregpu-mock-serve',
  files(
    'report_codec.cpp',
    'session.cpp',
    'shared_memory_server.cpp',
    'tcp_server.cpp',
    'vfio_user_server.cpp',
  ),
  dependencies: mock_core_dep,
)
mock_serve_dep = declare_dependency(link_with: mock_serve_lib, dependencies: mock_core_dep)
