#pragma once

#include "base/bytes.hpp"
#include "mock/core/report.hpp"

namespace baregpu::mock {

/// What `now` has gained since `before`, for a driver in another process.
Bytes encode_report(const Report& now, const Report& before);
/// Damage is ErrorKind::bad_input.
Report decode_report(ByteView bytes);

} // namespace baregpu::mock
