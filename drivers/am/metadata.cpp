#include "drivers/am/metadata.hpp"

#include "base/fail.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::am {
namespace {

using Json = nlohmann::json;

/// Picks what the driver needs as the parser goes. The keys of the maps that are open tell where a value is.
class Reader final : public Json::json_sax_t {
public:
  std::vector<KernelMetadata> kernels;

  bool start_object(std::size_t /*size*/) override {
    if (in_kernel_list() && keys_.size() == 1) kernels.emplace_back();
    if (in_argument_list() && keys_.size() == 2) kernels.back().arguments.emplace_back();
    keys_.emplace_back();
    return descend();
  }
  bool end_object() override {
    keys_.pop_back();
    return end_array();
  }
  bool start_array(std::size_t /*size*/) override { return descend(); }
  bool end_array() override {
    --depth_;
    return true;
  }
  bool key(std::string& key) override {
    keys_.back() = key;
    return true;
  }

  bool string(std::string& value) override {
    if (is_kernel_member(".symbol")) kernels.back().symbol = value;
    if (is_argument_member(".value_kind")) argument().kind = value;
    return true;
  }
  bool number_unsigned(std::uint64_t value) override {
    if (is_kernel_member(".max_flat_workgroup_size")) kernels.back().max_block_size = value;
    if (is_kernel_member(".reqd_workgroup_size")) kernels.back().required_block.push_back(value);
    if (is_argument_member(".offset")) argument().offset = value;
    if (is_argument_member(".size")) argument().size = value;
    if (is_argument_member(".pointee_align")) argument().pointee_alignment = value;
    return true;
  }
  bool number_integer(std::int64_t value) override { return number_unsigned(static_cast<std::uint64_t>(value)); }
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail(ErrorKind::bad_input, "the code object's metadata is damaged at byte {}", position);
  }

private:
  bool descend() {
    // The parser recurses.
    constexpr int deepest = 32;
    if (++depth_ > deepest)
      fail(ErrorKind::bad_input, "the code object's metadata is nested more than {} deep", deepest);
    return true;
  }

  bool in_kernel_list() const { return !keys_.empty() && keys_[0] == "amdhsa.kernels"; }
  bool in_argument_list() const { return in_kernel_list() && keys_.size() >= 2 && keys_[1] == ".args"; }
  bool is_kernel_member(std::string_view name) const {
    return in_kernel_list() && keys_.size() == 2 && keys_[1] == name;
  }
  bool is_argument_member(std::string_view name) const {
    return in_argument_list() && keys_.size() == 3 && keys_[2] == name;
  }
  ArgumentMetadata& argument() { return kernels.back().arguments.back(); }

  std::vector<std::string> keys_;
  int depth_ = 0;
};

} // namespace

std::vector<KernelMetadata> parse_metadata(ByteView note) {
  Reader reader;
  const std::string_view text = as_text(note);
  // Not strict, since the note may be padded.
  Json::sax_parse(text.begin(), text.end(), &reader, Json::input_format_t::msgpack, false);
  return std::move(reader.kernels);
}

} // namespace baregpu::am
