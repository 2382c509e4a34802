#include "fw/decompress.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/function_ref.hpp"

#include <lzma.h>
#include <zstd.h>

#include <algorithm>
#include <memory>

namespace baregpu::fw {
namespace {

constexpr std::string_view xz_magic{"\xfd"
                                    "7zXZ\0",
                                    6};
constexpr std::uint64_t xz_memory_limit = 256_MiB; // `xz -9` needs 65 MiB.

struct Step {
  std::size_t written;
  bool finished;
};

/// Calls `decode` with free space until it finishes. A size stated in the stream is not trusted.
Bytes collect(std::uint64_t limit, FunctionRef<Step(MutableBytes)> decode) {
  Bytes output;
  std::size_t size = 0;
  while (true) {
    if (size == output.size()) {
      const std::uint64_t doubled = std::max(2 * size, 256_KiB);
      output.reserve(doubled >= limit ? limit + 1 : doubled);
      output.resize(output.capacity());
    }
    const Step step = decode(MutableBytes(output).subspan(size));
    size += step.written;
    if (size > limit) fail(ErrorKind::bad_input, "it unpacks to more than the limit of {} bytes", limit);
    if (step.finished) break;
  }
  output.resize(size);
  return output;
}

bool is_zstd(ByteView bytes) {
  if (bytes.size() < sizeof(std::uint32_t)) return false;
  const auto magic = load<std::uint32_t>(bytes);
  return magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

Bytes unpack_zstd(ByteView packed, std::uint64_t limit) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_inBuffer input{packed.data(), packed.size(), 0};
  return collect(limit, [&](MutableBytes space) {
    ZSTD_outBuffer output{space.data(), space.size(), 0};
    const std::size_t pending = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(pending)) fail(ErrorKind::bad_input, "the zstd data is damaged: {}", ZSTD_getErrorName(pending));
    const bool consumed = input.pos == input.size;
    if (consumed && pending != 0 && output.pos < output.size) fail(ErrorKind::bad_input, "the zstd data is truncated");
    return Step{output.pos, consumed && pending == 0};
  });
}

Bytes unpack_xz(ByteView packed, std::uint64_t limit) {
  lzma_stream stream{};
  if (lzma_stream_decoder(&stream, xz_memory_limit, LZMA_CONCATENATED) != LZMA_OK) throw std::bad_alloc();
  const std::unique_ptr<lzma_stream, decltype(&lzma_end)> guard(&stream, lzma_end);
  stream.next_in = reinterpret_cast<const std::uint8_t*>(packed.data());
  stream.avail_in = packed.size();
  return collect(limit, [&](MutableBytes space) {
    stream.next_out = reinterpret_cast<std::uint8_t*>(space.data());
    stream.avail_out = space.size();
    const lzma_ret status = lzma_code(&stream, LZMA_FINISH);
    switch (status) {
    case LZMA_OK:
    case LZMA_STREAM_END: return Step{space.size() - stream.avail_out, status == LZMA_STREAM_END};
    case LZMA_MEM_ERROR: throw std::bad_alloc();
    case LZMA_BUF_ERROR: fail(ErrorKind::bad_input, "the xz data is truncated");
    case LZMA_MEMLIMIT_ERROR: fail(ErrorKind::bad_input, "the xz data needs over {} bytes of memory", xz_memory_limit);
    default: fail(ErrorKind::bad_input, "the xz data is damaged");
    }
  });
}

} // namespace

Bytes decompress(Bytes bytes, std::uint64_t limit) {
  if (is_zstd(bytes)) return unpack_zstd(bytes, limit);
  if (as_text(bytes).starts_with(xz_magic)) return unpack_xz(bytes, limit);
  return bytes;
}

} // namespace baregpu::fw
