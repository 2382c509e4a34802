cmake_minimum_required(VERSION 3.21)
project(scale CXX)
enable_testing()

find_package(baregpu 0.1 REQUIRED)
add_executable(test_scale test_scale.cpp)
target_link_libraries(test_scale PRIVATE baregpu::baregpu)

find_program(CLANG NAMES clang-22 clang REQUIRED)

# Compiles the kernel for a chip, and tests it on that chip's mock. The debug options let reports name source lines.
function(test_on chip)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/scale.c)
  add_custom_command(OUTPUT scale.${chip} DEPENDS ${source} VERBATIM
    COMMAND ${CLANG} -O2 -ffreestanding -nogpulib ${ARGN} ${source} -o scale.${chip})
  add_custom_target(kernel_${chip} ALL DEPENDS scale.${chip})
  add_test(NAME ${chip} COMMAND test_scale ${chip} scale.${chip})
endfunction()

test_on(gfx1100 --target=amdgcn-amd-amdhsa -mcpu=gfx1100 -c -gline-tables-only)
test_on(ad102 --target=nvptx64-nvidia-cuda -march=sm_89 -S -gline-directives-only)
