#include "fuzz/device/liar.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/rm.hpp"
#include "runtime/target.hpp"
#include "tests/support/support.hpp"

namespace baregpu::fuzz {
namespace {

using namespace hw::nv;

struct Word {
  std::uint64_t offset;
  std::uint32_t value;
};

/// The error of a boot in which the first reply from one place has these words. Empty if it boots.
std::string boot_error(std::string_view device, Subject subject, std::uint32_t place, const std::vector<Word>& words) {
  Liar liar;
  for (const Word& word : words) {
    liar.add(subject, {.how = static_cast<std::uint8_t>(Edit::replace),
                       .where = exactly(place),
                       .word = static_cast<std::uint16_t>(word.offset / 4),
                       .value = word.value});
  }
  const auto target = runtime::Target::find(device);
  auto function = target->open_function();
  const bus::BusLimits limits = function->limits();
  try {
    target->boot(with_lies(std::move(function), liar, limits));
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

/// Whether GSP's messages with these words, tried one at a time from `first` on, can end a boot with `text`.
bool some_message_fails(std::uint32_t first, const std::vector<Word>& words, std::string_view text) {
  for (std::uint32_t message = first; message < first + 16; ++message) {
    const std::string error = boot_error("mock:ga102", Subject::sealed, message, words);
    CHECK(error.find("checksum") == std::string::npos);
    if (error.find(text) != std::string::npos) return true;
  }
  return false;
}

TEST_CASE("a lie reaches the driver") {
  CHECK(boot_error("mock:gfx1100", Subject::config, 0, {}).empty());
  CHECK(boot_error("mock:gfx1100", Subject::config, 0, {{0, 0x1234}}).find("vendor is 1234") != std::string::npos);
}

TEST_CASE("a false discovery table passes its checksums") {
  int booted = 0;
  for (std::uint64_t offset = 256; offset < 384; offset += 16) {
    const std::string error = boot_error("mock:gfx1100", Subject::sealed, 0, {{offset, 0x01010101}});
    CHECK(error.find("checksum") == std::string::npos);
    booted += error.empty() ? 1 : 0;
  }
  CHECK(booted < 8);
}

TEST_CASE("GSP cannot have the host zero gigabytes") {
  namespace buffers = NV2080_CTRL_INTERNAL_STATIC_GR_GET_CONTEXT_BUFFERS_INFO_PARAMS::engineContextBuffersInfo::engine;
  const std::uint64_t size = GSP_MSG_QUEUE_ELEMENT::size_of + rpc_gsp_rm_control_v03_00::size_of +
                             buffers::size[0][NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS].offset;
  CHECK(some_message_fails(4, {{size, 0xf0000000}}, "asks for a context buffer"));
}

TEST_CASE("a sequencer request has one deadline for all its commands") {
  constexpr std::uint64_t request = GSP_MSG_QUEUE_ELEMENT::size_of;
  constexpr std::uint32_t delays = 3;
  std::vector<Word> words{{request + rpc_run_cpu_sequencer_v17_00::cmdIndex.offset, 2 * delays}};
  for (std::uint64_t index = 0; index < delays; ++index) {
    const std::uint64_t command = request + rpc_run_cpu_sequencer_v17_00::size_of + (8 * index);
    words.insert(words.end(), {{command, GSP_SEQ_BUF_OPCODE_DELAY_US}, {command + 4, 50'000'000}});
  }
  CHECK(some_message_fails(0, words, "the end of GSP's sequencer request"));
}

} // namespace
} // namespace baregpu::fuzz
