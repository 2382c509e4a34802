// What LLVM makes of the tuned kernels for each GPU. This needs no device.

#include "compiler/pipeline.hpp"
#include "tensor/trace.hpp"
#include "tests/support/support.hpp"

#include <baregpu/open.hpp>

namespace baregpu::test {
namespace {

std::string matmul_code(const std::string& architecture, DType dtype, std::int64_t size, bool tf32 = false) {
  const Tensor x = tensor::make_leaf(tensor::Op::parameter, dtype, {size, size}, open_device("cpu"));
  const std::vector product{matmul(x, x, {DType::f32, tf32})};
  tensor::Trace trace;
  trace.start_capture(product, {});
  const compiler::Kernel kernel = *compiler::schedule(trace.graph()).steps.at(0).kernel;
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

} // namespace baregpu::test
