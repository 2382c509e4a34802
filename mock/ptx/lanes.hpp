#pragma once

#include "mock/core/host_vectors.hpp"
#include "mock/ptx/machine.hpp"

#include <utility>

/// Makes a Handler from a lambda over one thread's values, as a loop that compilers vectorise.
namespace baregpu::mock::ptx {

template <Handler Body> BAREGPU_WIDE [[gnu::flatten]] void with_avx2(Warp& warp, const Step& step) { Body(warp, step); }

template <Handler Body> Handler fastest() { return host_is_wide() ? with_avx2<Body> : Body; }

/// Copies the chosen lanes of `rows` rows.
void copy_lanes(u32* to, const u32* from, u32 lanes, unsigned rows = 1);

inline constexpr Row lane_bits = [] {
  Row bits{};
  for (unsigned lane = 0; lane < warp_size; ++lane) bits.lanes[lane] = 1U << lane;
  return bits;
}();

/// A 64-bit value as it lies in registers. Arithmetic on the halves vectorises best.
struct Split {
  u32 low;
  u32 high;
};

namespace detail {

template <typename T> [[gnu::always_inline]] inline T read_lane(const u32* words, unsigned lane) {
  if constexpr (std::is_same_v<T, bool>)
    return (words[0] & lane_bits.lanes[lane]) != 0;
  else if constexpr (std::is_same_v<T, Split>)
    return {words[lane], words[row + lane]};
  else if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(join32(words[row + lane], words[lane]));
  else
    return std::bit_cast<T>(words[lane]);
}

template <typename T> [[gnu::always_inline]] inline void write_lane(u32* words, unsigned lane, T value) {
  if constexpr (std::is_same_v<T, Split>) {
    words[lane] = value.low;
    words[row + lane] = value.high;
  } else if constexpr (sizeof(T) == 8) {
    words[lane] = low32(std::bit_cast<u64>(value));
    words[row + lane] = high32(std::bit_cast<u64>(value));
  } else {
    words[lane] = std::bit_cast<u32>(value);
  }
}

template <typename Lambda, typename Result, typename Indices, typename... Sources> struct Loop;

template <typename Lambda, typename Result, std::size_t... Index, typename... Sources>
struct Loop<Lambda, Result, std::index_sequence<Index...>, Sources...> {
  static void run(Warp& warp, const Step& step) {
    const u32* const in[] = {warp.at(step.in[Index])...};
    if constexpr (std::is_same_v<Result, bool>) {
      u32 mask = 0;
      BAREGPU_EACH_LANE
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        mask |= -u32{Lambda{}(read_lane<Sources>(in[Index], lane)...)} & lane_bits.lanes[lane];
      }
      warp.write_predicate(step.out, mask ^ low32(step.immediate));
    } else {
      const bool is_partial = warp.active != all_lanes;
      u32* out = is_partial ? reinterpret_cast<u32*>(&warp.staging) : warp.at(step.out);
      BAREGPU_EACH_LANE
      for (unsigned lane = 0; lane < warp_size; ++lane) {
        write_lane(out, lane, Lambda{}(read_lane<Sources>(in[Index], lane)...));
      }
      if (is_partial) copy_lanes(warp.at(step.out), out, warp.active, sizeof(Result) / 4);
    }
  }
};

template <typename Lambda, typename Result, typename... Sources>
constexpr Handler loop_of(Result (Lambda::* /*call*/)(Sources...) const) {
  return Loop<Lambda, Result, std::index_sequence_for<Sources...>, Sources...>::run;
}

} // namespace detail

/// The lambda's signature says how registers are read and written; a bool is a predicate, and as a result it is XORed
/// with the step's immediate. It also runs on the stale values of idle lanes, so it must be defined for all.
template <typename Lambda> Handler lanes(Lambda /*operation*/) {
  return fastest<detail::loop_of(&Lambda::operator())>();
}

/// Runs Step::scalar for each active lane.
void run_scalar(Warp& warp, const Step& step);
/// Copies `words` rows.
Handler move_handler(unsigned words);

} // namespace baregpu::mock::ptx
