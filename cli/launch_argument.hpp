#pragma once

#include <baregpu/npy.hpp>

namespace baregpu::cli {

/// One --arg of `launch`.
struct LaunchArgument {
  enum class Kind { input, output, scalar } kind;
  std::string path;
  /// An input's contents, an output's type and shape, or a scalar's type.
  HostArray array;
  /// A scalar's.
  std::uint64_t bits = 0;
};

/// Parses "in:a.npy", "out:c.npy:f32:64x64" or a scalar such as "i32:5", and reads an input's file.
LaunchArgument parse_launch_argument(std::string_view text);

} // namespace baregpu::cli
