#pragma once

#include "mock/amdgcn/wave.hpp"

/// The steps that reach memory. A lane's address is the sum of its own part (in[0]), a scalar part (in[3]) and the
/// immediate. Data comes from in[1] and in[2], and goes to `out`; less than a dword is zero-extended.
namespace baregpu::amdgcn {

/// The step's option.
enum class Space : u8 {
  global_offset, ///< A lane's part is 32 bits.
  global,        ///< A lane's part is 64 bits.
  flat,          ///< Likewise, and may lie in the apertures of the next two.
  scratch,
  shared,
};

/// `bytes` is 1, 2, 4, 8, 12 or 16.
Handler load_step(Space space, unsigned bytes);
Handler store_step(Space space, unsigned bytes);

/// The table of an atomic step.
struct Atomic {
  u64 (*update)(u64 old, u64 data, u64 second);
  unsigned bytes = 4;
  bool exchanges = false;
  bool has_second = false;
};
void atomic_step(Wave& wave, const Step& step);

/// The operation in an atomic's mnemonic, such as "min_rtn_i32" or "smin_x2". Stops if it is not emulated.
Atomic atomic_named(std::string_view name);

/// Loads `option` bytes from the address in in[3], plus in[0] and the immediate, into scalar registers.
void scalar_load_step(Wave& wave, const Step& step);
/// The same, with a buffer descriptor in in[3].
void scalar_buffer_load_step(Wave& wave, const Step& step);

/// Turns a buffer descriptor (in[3]), a lane's index (in[0]) and offset (in[1]) and a scalar offset (in[2]) into
/// 64-bit addresses of `option` bytes. The flag gets the enabled lanes that are in range.
void buffer_address_step(Wave& wave, const Step& step);

} // namespace baregpu::amdgcn
