#include "base/fail.hpp"
#include "cli/inspect_command.hpp"
#include "cli/inspect_output.hpp"
#include "workbench/registers.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace baregpu::cli {
namespace {

using workbench::NamedRegister;
using workbench::Session;

/// What `reg read` and `reg write` share.
class RegisterCommand : public InspectCommand {
protected:
  void declare_access(Arguments& arguments) {
    arguments.optional("--bank", bank_text_, "AMD: select ME.PIPE.QUEUE[.VMID] first (default for a queue's: 1.0.0)");
    arguments.flag("--force", force_, "Touch it even if that may hang the card");
  }

  void prepare() override {
    InspectCommand::prepare();
    if (bank_text_) bank_ = workbench::parse_bank(*bank_text_);
  }

  /// Only a block without power is worth a boot.
  bool lacks_power(Session& session, const NamedRegister& named) const {
    return !force_ && session.state() == workbench::CardState::cold && !session.probe().hazard(named).empty();
  }

  void require_safe(Session& session, const NamedRegister& named) const {
    const std::string_view hazard = session.probe().hazard(named);
    if (force_ || hazard.empty()) return;
    fail(ErrorKind::usage, "{} is left alone: {}; add --force to touch it, or --boot", named.full_name(), hazard);
  }

  std::optional<workbench::Bank> bank_;

private:
  std::optional<std::string> bank_text_;
  bool force_ = false;
};

class RegRead final : public RegisterCommand {
  void declare_own(Arguments& arguments) override {
    arguments.repeated("registers", names_, "Names, or offsets in bytes");
    declare_access(arguments);
  }

  void prepare() override {
    RegisterCommand::prepare();
    if (names_.empty()) fail(ErrorKind::usage, "name a register; 'reg find' lists them");
  }

  bool needs_boot(Session& session) override {
    for (const std::string& name : names_) {
      registers_.push_back(workbench::resolve_register(session.probe().registers(), name));
    }
    return std::ranges::any_of(registers_, [&](const NamedRegister& named) { return lacks_power(session, named); });
  }

  void inspect(Session& session, Output& output) override {
    output.fields()["registers"] = Json::array();
    for (const NamedRegister& named : registers_) {
      require_safe(session, named);
      const std::uint32_t value = session.probe().read(named, bank_);
      output.fields()["registers"].push_back(show_register(output, session.probe(), named, value, true));
    }
  }

  std::vector<std::string> names_;
  std::vector<NamedRegister> registers_;
};

class RegWrite final : public RegisterCommand {
  void declare_own(Arguments& arguments) override {
    arguments.required("register", name_, "A name, or an offset in bytes");
    arguments.repeated("value", words_, "A number, or FIELD=VALUE for each field that is to change");
    arguments.flag("--read-back", read_back_, "Read it afterwards");
    declare_access(arguments);
  }

  std::string_view change() const override { return "a write"; }

  void prepare() override {
    RegisterCommand::prepare();
    if (words_.empty()) fail(ErrorKind::usage, "give a number, or FIELD=VALUE for each field that is to change");
  }

  bool needs_boot(Session& session) override {
    named_ = workbench::resolve_register(session.probe().registers(), name_);
    assignment_ = workbench::parse_assignment(named_, words_);
    return lacks_power(session, named_);
  }

  void inspect(Session& session, Output& output) override {
    workbench::Probe& probe = session.probe();
    require_safe(session, named_);
    std::uint32_t value = assignment_.value;
    // Reading some registers changes them, and others cannot be read, so only what needs a read gets one.
    if (assignment_.mask != UINT32_MAX) {
      const std::uint32_t before = probe.read(named_, bank_);
      if (probe.is_poison(before)) {
        fail(ErrorKind::device_fault, "{} reads as the poison value {:#x}", named_.full_name(), before);
      }
      output.fields()["before"] = before;
      output.say("was    {:#010x}", before);
      value |= before & ~assignment_.mask;
    }
    probe.write(named_, bank_, value);
    output.say("wrote:");
    output.fields()["written"] = show_register(output, probe, named_, value, true);
    if (!read_back_) return;
    output.say("read back:");
    output.fields()["read_back"] = show_register(output, probe, named_, probe.read(named_, bank_), true);
  }

  std::string name_;
  std::vector<std::string> words_;
  bool read_back_ = false;
  NamedRegister named_;
  workbench::Assignment assignment_;
};

class RegFind final : public DeviceCommand {
  void declare_more(Arguments& arguments) override {
    arguments.optional("pattern", pattern_,
                       "Part of a register's or a field's name, with * and ?; or an offset, with 0x");
  }

  void run_on(runtime::Target& target, Output& output) override {
    Session session(target, false);
    const auto found = workbench::search_registers(session.probe().registers(), pattern_.value_or(""));
    output.fields()["chip"] = session.probe().identity().chip;
    Json list = Json::array();
    for (const NamedRegister* named : found) {
      Json fields = Json::array();
      std::string text;
      for (const hw::FieldLayout& field : named->fields) {
        fields.push_back({{"name", field.name}, {"shift", field.bits.shift}, {"width", field.bits.width}});
        text += fmt::format(" {}[{}:{}]", field.name, field.bits.shift + field.bits.width - 1, field.bits.shift);
      }
      list.push_back({{"name", named->name}, {"unit", named->unit}, {"offset", named->offset}, {"fields", fields}});
      output.say("{:#09x}  {}{}{}", named->offset, named->full_name(), text.empty() ? "" : " ", text);
    }
    output.fields()["registers"] = std::move(list);
    output.say("{} of the {} registers that baregpu knows match", found.size(),
               session.probe().registers().all().size());
  }

  std::optional<std::string> pattern_;
};

} // namespace

std::unique_ptr<Command> make_reg_read() { return std::make_unique<RegRead>(); }
std::unique_ptr<Command> make_reg_write() { return std::make_unique<RegWrite>(); }
std::unique_ptr<Command> make_reg_find() { return std::make_unique<RegFind>(); }

} // namespace baregpu::cli
