#include "base/clock.hpp"
#include "base/file.hpp"
#include "base/half.hpp"
#include "base/hash.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "drivers/bus/window.hpp"
#include "tests/support/support.hpp"

#include <cmath>
#include <unistd.h>

using namespace baregpu;
using test::check_error;

namespace {

class SteppingClock final : public Clock {
public:
  Duration now() override { return time_; }
  void sleep(Duration duration) override { time_ += duration; }
  void idle(Duration /*waited*/, Duration remaining) override { time_ += std::min<Duration>(remaining, 1s); }

private:
  Duration time_{};
};

} // namespace

TEST_CASE("a poll names what it waited for, and tries once more at its deadline") {
  SteppingClock clock;
  check_error(ErrorKind::timeout, "after 3 s waiting for the ring",
              [&] { poll(clock, 3s, "the ring", [] { return false; }); });
  CHECK(try_poll(clock, 2s, [&] { return clock.now() == 5s; }));
}

TEST_CASE("a reader refuses ranges that overflow") {
  const Bytes bytes(8, std::byte{1});
  const ByteReader reader(bytes, "the table");
  CHECK(reader.u32(4) == 0x01010101);
  check_error(ErrorKind::bad_input, "the table is truncated", [&] { reader.u32(5); });
  check_error(ErrorKind::bad_input, "truncated", [&] { reader.view(4, UINT64_MAX - 1); });
  check_error(ErrorKind::bad_input, "no terminated text", [&] { reader.c_string(0); });
}

TEST_CASE("hashes match their standards' examples") {
  CHECK(to_hex(sha256(text_bytes("abc"))) == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(to_hex(sha384(text_bytes("abc"))).starts_with("cb00753f45a35e8bb5a03d699ac65007"));
  CHECK(crc32_of(text_bytes("123456789")) == 0xcbf43926);
}

TEST_CASE("every 16-bit float survives a round trip, and ties go to even") {
  unsigned wrong = 0;
  for (unsigned i = 0; i <= 0xffff; ++i) {
    const auto bits = static_cast<std::uint16_t>(i);
    if (!std::isnan(f16_to_float(bits)) && to_f16(f16_to_float(bits)) != bits) ++wrong;
    if (!std::isnan(bf16_to_float(bits)) && to_bf16(bf16_to_float(bits)) != bits) ++wrong;
  }
  CHECK(wrong == 0);
  CHECK(to_f16(2049) == to_f16(2048));
  CHECK(to_f16(2051) == to_f16(2052));
  CHECK(to_f16(65519) == 0x7bff);
  CHECK(to_f16(65520) == 0x7c00);
  CHECK(to_f16(0x1p-25) == 0);
  CHECK(f16_to_float(1) == 0x1p-24F);
  CHECK(std::isnan(f16_to_float(to_f16(NAN))));
}

TEST_CASE("sizes parse with their suffixes") {
  CHECK(parse_size("256M") == 256U << 20);
  CHECK(parse_size("0x10") == 16U);
  for (const char* text : {"", "M", "-1", "1.5G", "99999999999T", "4 K"}) CHECK_FALSE(parse_size(text));
}

TEST_CASE("replacing a file keeps a link to it, and reading stops at the limit") {
  const TemporaryFolder folder;
  write_file(folder / "file", text_bytes("old"));
  REQUIRE(::symlink("file", (folder / "link").c_str()) == 0);
  write_file(folder / "link", {text_bytes("ne"), text_bytes("wer")});
  CHECK(as_text(read_file(folder / "file", 5)) == "newer");
  check_error(ErrorKind::bad_input, "limit of 4 bytes", [&] { read_file(folder / "file", 4); });
  check_error(ErrorKind::bad_input, "limit", [] { read_file("/dev/zero", 10000); });
  check_error(ErrorKind::io, "absent", [&] { read_file(folder / "absent", 4); });
}

TEST_CASE("a window copies unaligned MMIO ranges and stays inside its bounds") {
  Bytes memory(64);
  const bus::Window window = bus::Window::over_mmio(memory.data(), memory.size()).part(8, 48);
  const Bytes data = Random(1).bytes(29);
  window.write(3, data);
  CHECK(copy_bytes(ByteView(memory).subspan(11, 29)) == data);
  Bytes back(29);
  window.read(3, back);
  CHECK(back == data);
  check_error(ErrorKind::device_fault, "outside a window", [&] { window.write32(48, 0); });
  check_error(ErrorKind::device_fault, "outside a window", [&] { window.read64(UINT64_MAX - 3); });
}
