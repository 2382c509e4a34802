#include "cli/junit.hpp"

#include "base/file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

namespace baregpu::cli {
namespace {

/// How many bytes the first character has, or 0 if it is not UTF-8 or XML 1.0 forbids it.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 ? 1 : 0;
  const std::size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7f >> length);
  for (const unsigned char next : text.substr(1, length - 1)) {
    if (next >> 6 != 2) return 0;
    code = (code << 6) | (next & 0x3f);
  }
  constexpr std::array<char32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
  const bool is_allowed = code < 0xd800 || (code >= 0xe000 && code <= 0xfffd) || (code >= 0x10000 && code <= 0x10ffff);
  return is_allowed && code >= smallest.at(length) ? length : 0;
}

std::string escape(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (std::string_view("&<>\"\t\n\r").find(text.front()) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(text.front()));
    } else {
      escaped += length != 0 ? text.substr(0, length) : "\uFFFD";
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return escaped;
}

} // namespace

void write_junit(const std::string& path, const JunitSuite& suite) {
  const auto failures = std::ranges::count_if(suite.cases, [](const auto& each) { return !each.failure.empty(); });
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
  xml +=
      fmt::format("  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" time=\"{:.3f}\">\n",
                  escape(suite.name), suite.cases.size(), failures, std::chrono::duration<double>(suite.time).count());
  for (const JunitCase& each : suite.cases) {
    xml += fmt::format(R"(    <testcase classname="{}" name="{}">)", escape(suite.name), escape(each.name));
    if (!each.failure.empty()) {
      xml += fmt::format(R"(<failure type="{0}" message="{1}">{1}</failure>)", each.failure_type, escape(each.failure));
    }
    xml += "</testcase>\n";
  }
  xml += fmt::format("    <system-out>{}</system-out>\n  </testsuite>\n</testsuites>\n", escape(suite.output));
  write_file(path, text_bytes(xml));
}

} // namespace baregpu::cli
