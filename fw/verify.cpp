#include "fw/verify.hpp"

#include "base/fail.hpp"
#include "fw/formats.hpp"

namespace baregpu::fw {
namespace {

FileReport check_file(const Source& source, const Pin& pin) {
  FileReport report{pin};
  try {
    const std::optional<File> file = source.find(std::string(pin.name));
    if (!file) return report;
    report.origin = file->origin;
    describe(file->bytes);
    report.state = is_pinned(pin.name, file->bytes) ? FileState::pinned : FileState::unpinned;
    if (report.state == FileState::unpinned && (source.is_strict() || is_always_strict(pin.name)) &&
        !source.vouches_for(*file)) {
      report.problem = fmt::format("{}: its SHA-256 is not the pinned {}", report.origin, pin.sha256);
    }
  } catch (const Error& error) {
    report.state = FileState::damaged;
    report.problem = report.origin.empty() ? error.what() : error.within(report.origin).what();
  }
  return report;
}

bool is_installed(std::string_view chip, const std::vector<FileReport>& reports) {
  int balance = 0;
  for (const FileReport& report : reports) {
    if (report.pin.chip == chip && report.pin.required) balance += report.state == FileState::missing ? -1 : 1;
  }
  return balance > 0;
}

} // namespace

std::string_view to_string(FileState state) {
  switch (state) {
  case FileState::pinned: return "pinned";
  case FileState::unpinned: return "unpinned";
  case FileState::missing: return "missing";
  case FileState::damaged: break;
  }
  return "damaged";
}

std::vector<FileReport> verify(const Source& source, const std::vector<std::string>& chips) {
  std::vector<FileReport> reports;
  for (const Pin& pin : pins_of(chips)) reports.push_back(check_file(source, pin));
  for (FileReport& report : reports) {
    const Pin& pin = report.pin;
    if (report.state == FileState::missing && pin.required && (!chips.empty() || is_installed(pin.chip, reports))) {
      report.problem = fmt::format("{} is missing: {} needs it", pin.name, pin.chip);
    }
  }
  return reports;
}

} // namespace baregpu::fw
