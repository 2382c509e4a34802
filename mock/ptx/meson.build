ptx_lib = static_library('baregpu-mock-ptx', files('engine.cpp'), dependencies: base_dep)
ptx_dep = declare_dependency(link_with: ptx_lib, dependencies: base_dep)
