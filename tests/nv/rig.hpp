#pragma once

#include "runtime/target.hpp"
#include "tests/support/support.hpp"

#include <baregpu/command_list.hpp>

namespace baregpu::test {

inline const std::string nvidia_chips[] = {"ga102", "ad102", "gh100", "gb202"};

inline constexpr std::string_view nvidia_test_ptx = R"(
.version 7.0
.target sm_80
.address_size 64

.visible .const .align 4 .u32 table[4] = {10, 20, 30, 40};
.visible .global .align 4 .u32 calls = 7;
.extern .shared .align 4 .u32 extra[];

// Stores a value; traps for 0xdead, and never ends for 0xffff.
.visible .entry put(.param .u64 out, .param .u32 value) {
  .reg .pred %p; .reg .u32 %v, %seen; .reg .u64 %out;
  ld.param.u64 %out, [out];
  ld.param.u32 %v, [value];
  setp.eq.u32 %p, %v, 0xdead;
  @%p trap;
again:
  st.volatile.global.u32 [%out], %v;
  ld.volatile.global.u32 %seen, [%out];
  setp.eq.u32 %p, %seen, 0xffff;
  @%p bra again;
  ret;
}

// Reports its launch, its parameters of each size, and the module's variables.
.visible .entry report(.param .u8 a, .param .u64 out, .param .u16 b, .param .u32 c) .maxntid 64, 1, 1 {
  .reg .u32 %v; .reg .u64 %out;
  ld.param.u64 %out, [out];
  mov.u32 %v, %ntid.y;   st.global.u32 [%out], %v;
  mov.u32 %v, %nctaid.z; st.global.u32 [%out+4], %v;
  ld.param.u8 %v, [a];   st.global.u32 [%out+8], %v;
  ld.param.u16 %v, [b];  st.global.u32 [%out+12], %v;
  ld.param.u32 %v, [c];  st.global.u32 [%out+16], %v;
  ld.const.u32 %v, [table+8]; st.global.u32 [%out+20], %v;
  ld.global.u32 %v, [calls];  st.global.u32 [%out+24], %v;
  ret;
}

// Passes a value through the word of dynamic shared memory at `offset`.
.visible .entry share(.param .u64 out, .param .u32 offset) {
  .reg .u32 %at, %v; .reg .u64 %out;
  ld.param.u64 %out, [out];
  ld.param.u32 %v, [offset];
  mov.u32 %at, extra;
  add.u32 %at, %at, %v;
  st.volatile.shared.u32 [%at], %v;
  ld.volatile.shared.u32 %v, [%at];
  st.global.u32 [%out], %v;
  ret;
}
)";

inline std::shared_ptr<runtime::Target> mock_target(const std::string& text) {
  return runtime::Target::find("mock:" + text);
}

inline Kernel test_kernel(const Device& device, std::string_view name) {
  return device.load(text_bytes(nvidia_test_ptx), name);
}

inline std::uint32_t word_in(const Buffer& buffer, std::uint64_t index = 0) {
  std::uint32_t word = 0;
  buffer.read(writable_object_bytes(word), 4 * index);
  return word;
}

/// Runs one kernel, checks its result and closes the device, which fails if the mock saw a violation.
inline void check_works(const Device& device) {
  const Buffer out = device.allocate(4);
  device.submit(Queue::compute, CommandList().dispatch(test_kernel(device, "put"), {}, {out, 42}));
  CHECK(word_in(out) == 42);
  device.close();
}

} // namespace baregpu::test
