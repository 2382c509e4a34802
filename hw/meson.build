hw_lib = static_library('baregpu-hw', files('amd_registers.cpp', 'member.cpp', 'symbol.cpp'), dependencies: base_dep)
hw_dep = declare_dependency(link_with: hw_lib, dependencies: base_dep)
