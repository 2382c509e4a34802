#include "base/clock.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/device_command.hpp"
#include "runtime/target.hpp"
#include "tensor/models/decoder.hpp"
#include "tensor/models/language_model.hpp"
#include "tensor/models/sampling.hpp"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cstdio>
#include <unistd.h>

namespace baregpu::cli {
namespace {

double real_argument(std::string_view option, const std::string& text, double limit) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(value >= 0 && value <= limit))
    fail(ErrorKind::usage, "{} takes a number from 0 to {}, not '{}'", option, limit, text);
  return value;
}

double seconds_since(Duration start) { return std::chrono::duration<double>(host_clock().now() - start).count(); }

class Generate final : public DeviceCommand {
  void declare_more(Arguments& arguments) override {
    arguments.required("model", path_, "A Hugging Face folder or a GGUF file");
    arguments.required("--prompt", prompt_, "The text to continue");
    arguments.flag("--chat", is_chat_, "Make the prompt a user's message, through the model's chat template");
    arguments.optional("--system", system_, "With --chat, a system message");
    arguments.number("--max-tokens", max_tokens_, "The most new tokens");
    arguments.optional("--temperature", temperature_, "0, the default, always takes the likeliest token");
    arguments.number("--top-k", sampling_.top_k, "Sample from that many of the likeliest tokens; 0 for all");
    arguments.optional("--top-p", top_p_, "Sample from the likeliest tokens that share this much probability");
    arguments.number("--seed", seed_, "The same seed gives the same sample");
  }

  void prepare() override {
    sampling_.temperature = real_argument("--temperature", temperature_.value_or("0"), 1000);
    sampling_.top_p = real_argument("--top-p", top_p_.value_or("1"), 1);
    if (system_ && !is_chat_) fail(ErrorKind::usage, "--system needs --chat");
    model_ = models::read_language_model(path_);
    if (is_chat_) prompt_ = models::chat_prompt(model_, system_, prompt_);
    prompt_tokens_ = models::encode_prompt(model_, prompt_, !is_chat_);
  }

  void run_on(runtime::Target& target, Output& output) override {
    const Device device = boot_showing_stages(target, output);
    output.fields()["prompt_tokens"] = prompt_tokens_;
    {
      // The last token is never fed back, so it needs no room.
      const std::uint64_t count = std::min(max_tokens_, model_.architecture.context + 1 - prompt_tokens_.size());
      const auto length = static_cast<std::int64_t>(prompt_tokens_.size() + count - 1);
      models::Decoder decoder(model_.architecture, load_weights(device, output), length, device);
      generate(decoder, count, output);
    }
    device.close();
  }

  models::Weights load_weights(const Device& device, Output& output) const {
    const bool shows_progress = ::isatty(STDERR_FILENO) != 0;
    const Duration start = host_clock().now();
    models::LoadProgress last;
    models::Weights weights = models::load_catalog(model_.architecture.tensors, device, [&](const auto& progress) {
      last = progress;
      if (shows_progress)
        fmt::print(stderr, "\rload   {}% of {}", 100 * last.done / last.total, format_size(last.total));
    });
    if (shows_progress) fmt::print(stderr, "\r\033[K");
    device.synchronize();
    const double seconds = seconds_since(start);
    output.fields()["load"] = {{"bytes", last.total}, {"seconds", seconds}, {"method", last.method}};
    output.say("load   {:<14} in {:.2f} s, by {}", format_size(last.total), seconds, last.method);
    return weights;
  }

  void generate(models::Decoder& decoder, std::uint64_t count, Output& output) const {
    std::string text;
    const auto show = [&](const std::string& more) {
      text += more;
      if (output.is_json()) return;
      std::fwrite(more.data(), 1, more.size(), stdout);
      std::fflush(stdout);
    };
    output.say("");
    Random random(seed_);
    models::Utf8Stream characters;
    std::vector<models::Token> tokens;
    std::string_view stop = count < max_tokens_ ? "context" : "max_tokens";
    Duration start = host_clock().now();
    double first_seconds = 0;
    while (tokens.size() < count) {
      const auto input = tokens.empty() ? std::span(prompt_tokens_) : std::span(std::as_const(tokens)).last(1);
      tokens.push_back(models::sample(decoder.extend(input), sampling_, random));
      show(characters.push(model_.tokenizer.decode(tokens.back())));
      if (tokens.size() == 1) {
        first_seconds = seconds_since(start);
        start = host_clock().now();
      }
      if (std::ranges::count(model_.end_tokens, tokens.back()) != 0) {
        stop = "end_token";
        break;
      }
    }
    // The first token also pays for the prompt and for compiling, so it counts only if it is alone.
    double rate = tokens.empty() ? 0 : 1 / first_seconds;
    if (tokens.size() > 1) rate = static_cast<double>(tokens.size() - 1) / seconds_since(start);
    show(characters.finish());
    output.fields()["tokens"] = tokens;
    output.fields()["text"] = text;
    output.fields()["stop"] = stop;
    output.fields()["first_token_seconds"] = first_seconds;
    output.fields()["tokens_per_second"] = rate;
    output.say("\n\n{} tokens: the first after {:.2f} s, then {:.3g} a second", tokens.size(), first_seconds, rate);
  }

  std::string path_;
  std::string prompt_;
  bool is_chat_ = false;
  std::optional<std::string> system_;
  std::uint64_t max_tokens_ = 128;
  std::uint64_t seed_ = 0;
  std::optional<std::string> temperature_;
  std::optional<std::string> top_p_;
  models::Sampling sampling_;
  models::LanguageModel model_;
  std::vector<models::Token> prompt_tokens_;
};

} // namespace

std::unique_ptr<Command> make_generate() { return std::make_unique<Generate>(); }

} // namespace baregpu::cli
