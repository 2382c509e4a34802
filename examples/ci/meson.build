# A subproject is built as its parent says. An unoptimised mock is slow, and a unity build is several times quicker.
project(
  'scale',
  'cpp',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false', 'unity=subprojects', 'unity_size=16'],
)

# The installed baregpu if there is one, and otherwise subprojects/baregpu.wrap.
test_scale = executable('test_scale', 'test_scale.cpp', dependencies: dependency('baregpu', version: '>=0.1'))

clang = find_program('clang-22', 'clang')

# The debug options let reports name source lines.
chips = {
  'gfx1100': ['--target=amdgcn-amd-amdhsa', '-mcpu=gfx1100', '-c', '-gline-tables-only'],
  'ad102': ['--target=nvptx64-nvidia-cuda', '-march=sm_89', '-S', '-gline-directives-only'],
}
foreach chip, options : chips
  kernel = custom_target(
    input: 'scale.c',
    output: 'scale.' + chip,
    command: [clang, '-O2', '-ffreestanding', '-nogpulib', options, '@INPUT@', '-o', '@OUTPUT@'],
  )
  test(chip, test_scale, args: [chip, kernel], timeout: 300)
endforeach
