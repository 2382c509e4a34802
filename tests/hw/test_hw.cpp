#include "base/random.hpp"
#include "hw/amd/discovery.hpp"
#include "hw/amd/psp.hpp"
#include "hw/regs/gc.hpp"
#include "hw/regs/hdp.hpp"
#include "tests/support/support.hpp"

using namespace baregpu;
using namespace hw::amd;
using hw::Bits;
using test::check_error;

TEST_CASE("a field changes its own bits only, wherever it lies") {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const Bits field{static_cast<std::uint16_t>(random.below(129)), static_cast<std::uint16_t>(random.between(1, 64))};
    const std::uint64_t value = random.next() & field.max();
    Bytes bytes = random.bytes(24);
    Bytes expected = bytes;
    for (unsigned bit = 0; bit < field.width; ++bit) {
      const unsigned place = field.shift + bit;
      const auto mask = static_cast<std::byte>(1 << (place % 8));
      expected[place / 8] = (value >> bit) % 2 != 0 ? expected[place / 8] | mask : expected[place / 8] & ~mask;
    }
    field.write(bytes, value);
    REQUIRE((bytes == expected));
    REQUIRE(field.read(bytes) == value);
  }
}

TEST_CASE("a value or field that does not fit is refused") {
  constexpr Bits field = Bits::range(7, 4);
  static_assert(field.make(5) == 0x50 && field.get(0xabcU) == 0xb && field.set(0xfffU, 1) == 0xf1f);
  check_error(ErrorKind::usage, "0x10 does not fit in bits 7:4", [&] { field.make(16); });
  check_error(ErrorKind::usage, "outside a word", [] { Bits::range(35, 30).make(0); });
  check_error(ErrorKind::bad_input, "", [] { Bits::range(16, 0).read(Bytes(2)); });
}

TEST_CASE("layouts reach nested members, arrays and bitfields") {
  // The offsets that psp_gfx_if.h states in its comments.
  static_assert(psp::psp_gfx_cmd_resp::size_of == 1024 && psp::psp_gfx_cmd_resp::resp::status.offset == 864);
  static_assert(psp::psp_gfx_cmd_resp::cmd::cmd_load_ip_fw::fw_size.offset == 28 + 8);

  constexpr hw::Member instance = discovery::harvest_table::list::number_instance;
  static_assert(instance[3].offset == 8 + (3 * 4) + 2 && discovery::harvest_table::list::whole.extent() == 128);
  check_error(ErrorKind::bad_input, "index 32", [&] { instance[32]; });

  static_assert(discovery::ip_v4::base_address_64.offset == 8);
  Bytes entry(8);
  discovery::ip_v3::variant.write(entry, 0xa);
  discovery::ip_v3::sub_revision.write(entry, 0x5);
  CHECK(load<std::uint8_t>(entry, 7) == 0xa5);
  check_error(ErrorKind::bad_input, "", [&] { discovery::ip_v3::base_address[0].read(entry); });
}

TEST_CASE("a register is placed by version, and named where it is absent") {
  const RegisterTable gfx11(Block::gc, {11, 0, 0});
  const RegisterTable gfx9(Block::gc, {9, 4, 3});
  CHECK(gfx11.location(gc::regCP_HQD_PQ_CONTROL).offset == 0x1fba);
  CHECK(gfx9.location(gc::regCP_HQD_PQ_CONTROL).offset != 0x1fba);
  CHECK(gfx11.bits(gc::CP_HQD_ACTIVE__BUSY_GATE).mask() == 2);
  CHECK(gfx11.find("regGRBM_STATUS") == &gc::regGRBM_STATUS);
  CHECK(gfx9.find("CP_MEC_RS64_CNTL") == nullptr);
  CHECK(!gfx11.has(hdp::regHDP_MISC_CNTL));
  check_error(ErrorKind::unsupported, "gc 9.4.3 has no register CP_MEC_RS64_CNTL",
              [&] { gfx9.location(gc::regCP_MEC_RS64_CNTL); });
  check_error(ErrorKind::unsupported, "10.3.0", [] { RegisterTable(Block::gc, {10, 3, 0}).registers(); });
}

TEST_CASE("every register is found by its name and its location") {
  for (const Block block : all_blocks) {
    for (const IpVersion version : RegisterTable::versions(block)) {
      const RegisterTable table(block, version);
      REQUIRE(!table.registers().empty());
      for (const Register* reg : table.registers()) {
        REQUIRE(table.find(reg->name) == reg);
        REQUIRE((table.location(*table.find(table.location(*reg))) == table.location(*reg)));
        for (const Field* field : table.fields(*reg)) REQUIRE(table.bits(*field).mask() <= 0xffffffff);
      }
    }
  }
}
