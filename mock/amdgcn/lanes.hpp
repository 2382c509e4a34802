#pragma once

#include "mock/amdgcn/wave.hpp"
#include "mock/core/host_vectors.hpp"

#include <bit>
#include <type_traits>
#include <utility>

/// Turns a function of one lane's values into a step over a row, in a form that compilers vectorise.
namespace baregpu::amdgcn {

template <Handler Body> BAREGPU_WIDE [[gnu::flatten]] void run_wide(Wave& wave, const Step& step) { Body(wave, step); }

/// `Body`, compiled for the host's widest vectors.
template <Handler Body> Handler widest() { return mock::host_is_wide() ? run_wide<Body> : Body; }

/// Copies the chosen lanes of the wave's staging rows to `out`.
extern void (*const commit_lanes)(const Wave& wave, u32* out, u32 lanes, unsigned rows);

inline constexpr Row lane_bits = [] {
  Row bits{};
  for (unsigned lane = 0; lane < row_lanes; ++lane) bits.lane[lane] = 1U << lane;
  return bits;
}();

/// A 64-bit value kept as halves, which vectorises better where the arithmetic allows it.
struct Halves {
  u32 low;
  u32 high;
};

/// A result with a carry or condition.
template <typename T> struct Flagged {
  T value;
  bool flag;
};

namespace detail {

template <typename T> struct Source {
  explicit Source(const u32* first) : words(first) {}
  T operator[](unsigned lane) const {
    if constexpr (sizeof(T) == 4)
      return std::bit_cast<T>(words[lane]);
    else if constexpr (std::is_same_v<T, Halves>)
      return {words[lane], words[lane + row_lanes]};
    else
      return std::bit_cast<T>(words[lane] | u64{words[lane + row_lanes]} << 32);
  }
  const u32* words;
};

template <> struct Source<bool> {
  explicit Source(const u32* mask) : bits(*mask) {}
  bool operator[](unsigned lane) const { return (bits & lane_bits.lane[lane]) != 0; }
  u32 bits;
};

template <typename T> struct Result {
  static constexpr unsigned rows = sizeof(T) / 4;
  static constexpr bool has_flag = false;
  static bool put(u32* out, unsigned lane, T value) {
    if constexpr (rows == 1) {
      out[lane] = std::bit_cast<u32>(value);
    } else if constexpr (std::is_same_v<T, Halves>) {
      out[lane] = value.low;
      out[lane + row_lanes] = value.high;
    } else {
      out[lane] = static_cast<u32>(std::bit_cast<u64>(value));
      out[lane + row_lanes] = static_cast<u32>(std::bit_cast<u64>(value) >> 32);
    }
    return false;
  }
};

template <> struct Result<bool> {
  static constexpr unsigned rows = 0;
  static constexpr bool has_flag = true;
  static bool put(u32* /*out*/, unsigned /*lane*/, bool value) { return value; }
};

template <typename T> struct Result<Flagged<T>> {
  static constexpr unsigned rows = Result<T>::rows;
  static constexpr bool has_flag = true;
  static bool put(u32* out, unsigned lane, Flagged<T> result) {
    Result<T>::put(out, lane, result.value);
    return result.flag;
  }
};

template <typename F, typename R, typename... Sources>
[[gnu::always_inline]] inline void run_lanes(Wave& wave, const Step& step, Sources... sources) {
  using Out = Result<R>;
  const u32 active = wave.sgprs[step.exec];
  u32* out = active == all_lanes ? wave.at(step.out) : wave.staging[0].lane.data();
  u32 flags = 0;
  BAREGPU_EACH_LANE
  for (unsigned lane = 0; lane < row_lanes; ++lane)
    flags |= -static_cast<u32>(Out::put(out, lane, F{}(sources[lane]...))) & lane_bits.lane[lane];
  if constexpr (Out::has_flag) *wave.at(step.flag) = (flags ^ static_cast<u32>(step.immediate)) & active;
  if (Out::rows > 0 && active != all_lanes) commit_lanes(wave, wave.at(step.out), active, Out::rows);
}

template <typename F, typename Indices, typename Call> struct Lanes;
template <typename F, std::size_t... Index, typename R, typename... Arguments>
struct Lanes<F, std::index_sequence<Index...>, R (F::*)(Arguments...) const> {
  static void run(Wave& wave, const Step& step) {
    run_lanes<F, R>(wave, step, Source<Arguments>(wave.at(step.in[Index]))...);
  }
};

template <typename F, typename R, typename... Arguments> constexpr Handler lanes_of(R (F::*call)(Arguments...) const) {
  return Lanes<F, std::index_sequence_for<Arguments...>, decltype(call)>::run;
}

} // namespace detail

/// The step for a lambda whose parameters say how the sources are read; a bool is a lane's bit of a mask. The step's
/// immediate is XORed into the flags that it yields.
template <typename F> Handler lanes(F /*function*/) { return widest<detail::lanes_of(&F::operator())>(); }

/// The same for rare operations, and those that call a library: built once, for any host.
template <typename F> Handler plain_lanes(F /*function*/) { return detail::lanes_of(&F::operator()); }

} // namespace baregpu::amdgcn
