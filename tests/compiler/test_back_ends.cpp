// What LLVM makes of the tuned kernels for each GPU. This needs no device.

#include "base/file.hpp"
#include "compiler/disk_cache.hpp"
#include "compiler/pipeline.hpp"
#include "tensor/trace.hpp"
#include "tests/support/support.hpp"

#include <baregpu/open.hpp>

#include <fmt/core.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace baregpu::test {
namespace {

compiler::Kernel matmul_kernel(DType dtype, Shape left, Shape right, const MatmulOptions& options = {}) {
  const Device device = open_device("cpu");
  const auto leaf = [&](Shape& shape) { return tensor::make_leaf(tensor::Op::parameter, dtype, shape, device); };
  const std::vector product{matmul(leaf(left), leaf(right), options)};
  tensor::Trace trace;
  trace.start_capture(product, {});
  return *compiler::schedule(trace.graph()).steps.at(0).kernel;
}

std::string matmul_code(const std::string& architecture, DType dtype, std::int64_t size, bool tf32 = false) {
  const compiler::Kernel kernel = matmul_kernel(dtype, {size, size}, {size, size}, {DType::f32, tf32});
  const compiler::Target target = compiler::gpu_target(architecture, 64);
  return to_assembly(kernel, target, choose_transforms(kernel, target));
}

bool has(const std::string& code, std::string_view text) { return code.find(text) != std::string::npos; }

} // namespace

TEST_CASE("matrix products of odd sizes use each chip's tensor cores") {
  struct Case {
    const char* architecture;
    DType dtype;
    const char* instruction;
  };
  const Case cases[] = {
      {"gfx1100", DType::f16, "v_wmma_f32_16x16x16_f16"},
      {"gfx1100", DType::bf16, "v_wmma_f32_16x16x16_bf16"},
      {"gfx1201", DType::f16, "v_wmma_f32_16x16x16_f16"},
      {"gfx1200", DType::f8e4m3, "v_wmma_f32_16x16x16_fp8_fp8"},
      {"gfx942", DType::bf16, "v_mfma_f32_16x16x16_bf16"},
      {"gfx942", DType::f32, "v_mfma_f32_16x16x4_f32"},
      {"gfx950", DType::f8e5m2, "v_mfma_f32_16x16x32_bf8_bf8"},
      {"sm_86", DType::f16, "mma.sync.aligned.m16n8k16.row.col.f32.f16"},
      {"sm_90", DType::bf16, "mma.sync.aligned.m16n8k16.row.col.f32.bf16"},
      {"sm_120", DType::f32, "mma.sync.aligned.m16n8k8.row.col.f32.tf32"},
  };
  for (const auto& [architecture, dtype, instruction] : cases) {
    const std::string_view wanted = instruction;
    CAPTURE(wanted);
    CHECK(has(matmul_code(architecture, dtype, 19, wanted.ends_with("tf32")), wanted));
  }
  CHECK_FALSE(has(matmul_code("sm_89", DType::f32, 19), "mma.sync"));
}

TEST_CASE("large products load 16 bytes at a time and spill nothing") {
  for (const char* architecture : {"gfx1100", "gfx942"}) {
    for (const DType dtype : {DType::f16, DType::f32}) {
      const std::string code = matmul_code(architecture, dtype, 2048);
      CHECK(has(code, ".amdhsa_private_segment_fixed_size 0\n"));
      CHECK((has(code, "global_load_b128") || has(code, "global_load_dwordx4")));
    }
  }
}

TEST_CASE("no matrix instruction moves into the branch that stores the edge of a tile") {
  const compiler::Kernel kernel = matmul_kernel(DType::f16, {2, 72, 300}, {300, 40});
  const auto transforms =
      compiler::parse_transforms("stage 0 32, stage 1 64, stage 2 32, block 0 32, block 1 16, tensor_core 0 1");
  for (const char* architecture : {"gfx1100", "gfx1201"}) {
    const std::string code = to_assembly(kernel, compiler::gpu_target(architecture, 64), transforms.value());
    REQUIRE(has(code, "v_wmma"));
    REQUIRE(has(code, "saveexec"));
    for (std::size_t at = code.find("saveexec"); at != std::string::npos; at = code.find("saveexec", at + 1))
      CHECK_FALSE(has(code.substr(at, code.find("s_or_b32 exec_lo", at) - at), "v_wmma"));
  }
}

TEST_CASE("trimming the disk cache keeps what was used last") {
  const TemporaryFolder cache;
  for (const long used : {300, 100, 200}) {
    const std::string path = fmt::format("{}/{}", cache.path(), used);
    write_file(path, Bytes(4096));
    const timespec times[] = {{.tv_sec = used}, {.tv_sec = 1}};
    REQUIRE(utimensat(AT_FDCWD, path.c_str(), times, 0) == 0);
  }
  compiler::disk_cache::trim(cache.path(), 8192);
  for (const long used : {300, 100, 200})
    CHECK((access(fmt::format("{}/{}", cache.path(), used).c_str(), F_OK) == 0) == (used > 100));
}

} // namespace baregpu::test
