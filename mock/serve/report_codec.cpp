#include "mock/serve/report_codec.hpp"

#include "base/fail.hpp"

#include <algorithm>

namespace baregpu::mock {
namespace {

// Each entry is a tag, a 64-bit number, and two strings that end in NUL.
enum class Tag : std::uint8_t { violation, warning, feature };

void add_entry(Bytes& out, Tag tag, std::uint64_t number, const std::string& name, const std::string& message) {
  append(out, object_bytes(tag));
  append(out, object_bytes(number));
  for (const std::string& text : {name, message}) {
    append(out, text_bytes(std::string_view(text).substr(0, text.find('\0'))));
    out.push_back(std::byte{});
  }
}

void add_findings(Bytes& out, Tag tag, const std::vector<Finding>& now, const std::vector<Finding>& before) {
  for (std::size_t index = 0; index < now.size(); ++index) {
    const std::uint64_t count = now[index].count - (index < before.size() ? before[index].count : 0);
    if (count != 0) add_entry(out, tag, count, now[index].name, now[index].message);
  }
}

} // namespace

Bytes encode_report(const Report& now, const Report& before) {
  Bytes out;
  add_findings(out, Tag::violation, now.violations(), before.violations());
  add_findings(out, Tag::warning, now.warnings(), before.warnings());
  for (const auto& [feature, fidelity] : now.features()) {
    add_entry(out, Tag::feature, static_cast<std::uint64_t>(fidelity), feature, "");
  }
  return out;
}

Report decode_report(ByteView bytes) {
  const ByteReader reader(bytes, "the server's report");
  std::vector<Finding> violations;
  std::vector<Finding> warnings;
  std::vector<std::pair<std::string_view, Fidelity>> features;
  for (std::uint64_t offset = 0; offset < reader.size();) {
    const auto tag = static_cast<Tag>(reader.u8(offset));
    const std::uint64_t number = reader.u64(offset + 1);
    const std::string_view name = reader.c_string(offset + 9);
    const std::string_view message = reader.c_string(offset + 10 + name.size());
    offset += 11 + name.size() + message.size();
    if (tag == Tag::violation || tag == Tag::warning) {
      (tag == Tag::violation ? violations : warnings).push_back({std::string(name), std::string(message), number});
    } else if (tag == Tag::feature && number <= static_cast<std::uint64_t>(Fidelity::unmodelled)) {
      features.emplace_back(name, static_cast<Fidelity>(number));
    } else {
      fail(ErrorKind::bad_input, "the server's report has an entry of an unknown kind");
    }
  }
  Report report(std::move(violations), std::move(warnings));
  for (const auto& [feature, fidelity] : features) report.used(feature, fidelity);
  return report;
}

} // namespace baregpu::mock
