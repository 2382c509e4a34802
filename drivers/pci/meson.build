pci_lib = static_library(
  'baregpu-pci',
  files(
    'binding.cpp',
    'channel.cpp',
    'diagnosis.cpp',
    'enumerate.cpp',
    'iommu_domain.cpp',
    'known_gpus.cpp',
    'linux_function.cpp',
    'remote_function.cpp',
    'sysfs.cpp',
    'sysfs_route.cpp',
    'vfio_function.cpp',
  ),
  dependencies: [bus_dep, dependency('libpci')],
)
pci_dep = declare_dependency(link_with: pci_lib, dependencies: bus_dep)
