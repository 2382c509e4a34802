#include "base/bits.hpp"
#include "base/text.hpp"
#include "mock/ptx/lexer.hpp"

#include <bit>
#include <span>
#include <unordered_map>
#include <utility>

namespace baregpu::mock::ptx {
namespace {

constexpr u64 max_text_size = 64_MiB;
constexpr u64 max_variable_size = 1024_GiB;
constexpr u32 max_statements = 1 << 20;
constexpr u32 max_nesting = 64;
constexpr u32 max_list_size = 1024;

void count_mentions(const Operand& operand, std::unordered_map<std::string_view, unsigned>& counts) {
  ++counts[operand.text.substr(0, operand.text.find('.'))];
  for (const Operand& element : operand.elements) count_mentions(element, counts);
}

/// LLVM does not always mark a load that it has widened. It shows in the last registers, which nothing else names.
void trim_widened_loads(Function& function) {
  std::unordered_map<std::string_view, unsigned> mentions;
  for (const Declaration* result : function.results) ++mentions[result->name];
  for (const Instruction& instruction : function.instructions) {
    for (const Operand& operand : instruction.operands) count_mentions(operand, mentions);
  }
  for (Instruction& instruction : function.instructions) {
    if (!instruction.name.starts_with("ld.global") || instruction.operands.empty()) continue;
    const std::vector<Operand>& registers = instruction.operands[0].elements;
    const std::string_view type = instruction.name.substr(instruction.name.rfind('.') + 1);
    const u64 bits = type.empty() ? 0 : parse_unsigned(type.substr(1)).value_or(0);
    std::size_t used = registers.size();
    while (used > 0 && mentions[registers[used - 1].text] == 1) --used;
    if (bits >= 8 && bits <= 64 && used > 0 && used < registers.size())
      instruction.used_bytes &= low32(low_mask(used * bits / 8));
  }
}

class Parser {
public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Syntax module() {
    lexer_.expect(".version");
    lexer_.expect(Token::number, "a version");
    while (lexer_.peek().kind != Token::end) top_level();
    return std::move(syntax_);
  }

private:
  std::string_view name() { return lexer_.expect(Token::word, "a name").text; }
  u32 line() const { return lexer_.peek().line; }

  std::optional<Space> peek_space() const {
    return lexer_.peek().kind == Token::directive ? find_space(lexer_.peek().text.substr(1)) : std::nullopt;
  }

  void count_statement() {
    if (++statements_ > max_statements) fail_at(line(), "the module has more than {} statements", max_statements);
  }

  void skip_past(std::string_view last) {
    while (!lexer_.accept(last)) {
      if (lexer_.peek().kind == Token::end) lexer_.expect(last);
      lexer_.next();
    }
  }

  void skip_line(u32 number) {
    while (line() == number && lexer_.peek().kind != Token::end) lexer_.next();
  }

  void top_level() {
    count_statement();
    if (lexer_.accept(".target")) {
      name();
      while (lexer_.accept(",")) name();
    } else if (lexer_.accept(".address_size")) {
      const u32 at = line();
      if (lexer_.count("an address size", 64) != 64) fail_at(at, "addresses must have 64 bits");
    } else if (lexer_.accept(".file")) {
      file();
    } else if (lexer_.accept(".section")) {
      skip_past("}");
    } else if (lexer_.accept(".pragma")) {
      skip_past(";");
    } else if (lexer_.accept(".alias")) {
      alias();
    } else if (lexer_.peek().text == ".entry" || lexer_.peek().text == ".func") {
      function();
    } else if (peek_space()) {
      for (const Declaration* variable : declarations()) syntax_.variables[variable->name] = variable;
    } else if (!accept_linkage()) {
      lexer_.fail_expected("a function, a variable or a directive");
    }
  }

  bool accept_linkage() {
    return lexer_.accept(".visible") || lexer_.accept(".extern") || lexer_.accept(".weak") || lexer_.accept(".common");
  }

  void file() {
    const u64 index = lexer_.count("a file number", UINT32_MAX);
    Token path = lexer_.expect(Token::string, "a file name");
    if (lexer_.peek().kind == Token::string) path = lexer_.next(); // The first was the directory.
    syntax_.files[index] = path.text.substr(1, path.text.size() - 2);
    while (lexer_.accept(",")) lexer_.expect(Token::number, "a number");
  }

  void alias() {
    const std::string_view new_name = name();
    lexer_.expect(",");
    const auto target = syntax_.function_indices.find(name());
    if (target == syntax_.function_indices.end()) fail_at(line(), "{:.80} is an alias of no function", new_name);
    syntax_.function_indices[new_name] = target->second;
    lexer_.expect(";");
  }

  void skip_attribute() {
    lexer_.expect("(");
    while (lexer_.peek().kind == Token::directive || lexer_.peek().text == ",") lexer_.next();
    if (lexer_.accept("(")) skip_past(")");
    lexer_.expect(")");
  }

  /// What comes before the name.
  Declaration qualifiers() {
    if (!peek_space()) lexer_.fail_expected("a state space");
    Declaration result{.space = *peek_space(), .line = lexer_.next().line};
    std::optional<Type> type;
    bool is_pointer = false; // What follows .ptr describes the memory that is pointed to.
    while (lexer_.peek().kind == Token::directive) {
      const std::string_view word = lexer_.next().text.substr(1);
      if (word == "align") {
        const u64 alignment = lexer_.count("an alignment", 1_MiB);
        if (!std::has_single_bit(alignment)) fail_at(result.line, "an alignment must be a power of two");
        if (!is_pointer) result.alignment = alignment;
      } else if (word == "v2" || word == "v4") {
        result.vector = word[1] - '0';
      } else if (word == "ptr") {
        is_pointer = true;
      } else if (word == "attribute") {
        skip_attribute();
      } else if (word == "texref" || word == "samplerref" || word == "surfref") {
        type = type::b64;
      } else if (!is_pointer || !find_space(word)) {
        type = find_type(word);
        if (!type) fail_at(result.line, "unknown type .{:.40}", word);
      }
    }
    if (!type) lexer_.fail_expected("a type");
    result.type = *type;
    result.size = u64{type->bytes()} * result.vector;
    result.alignment = std::max<u32>(result.alignment, result.size);
    return result;
  }

  const Declaration* declarator(const Declaration& common) {
    count_statement();
    Declaration& result = syntax_.declarations.emplace_back(common);
    result.name = name();
    if (result.space == Space::reg) {
      if (!lexer_.accept("<")) return &result;
      result.range = lexer_.count("a register count", INT32_MAX);
      lexer_.expect(">");
      return &result;
    }
    std::vector<u64> extents;
    while (lexer_.accept("[")) {
      if (extents.size() == max_nesting) fail_at(line(), "an array has too many dimensions");
      extents.push_back(extents.empty() && lexer_.peek().text == "]" ? 0 : lexer_.expression().bits);
      lexer_.expect("]");
    }
    if (result.vector > 1) extents.push_back(result.vector);
    // sizes[i] is that of an item inside i pairs of braces.
    std::vector<u64> sizes(extents.size() + 1, result.type.bytes());
    for (std::size_t index = extents.size(); index-- > 0;) {
      if (__builtin_mul_overflow(sizes[index + 1], extents[index], &sizes[index]) || sizes[index] > max_variable_size) {
        fail_at(result.line, "{:.80} is too large", result.name);
      }
    }
    result.size = sizes[0];
    if (lexer_.accept("=")) {
      const u64 end = initial_value(result, sizes, 0);
      if (result.size == 0) result.size = align_up(end, std::max<u64>(sizes[1], 1));
      if (end > result.size) fail_at(result.line, "{:.80} has too many initial values", result.name);
    }
    return &result;
  }

  /// Returns the offset after the item.
  u64 initial_value(Declaration& variable, std::span<const u64> sizes, u64 offset) {
    if (offset > max_variable_size) fail_at(line(), "{:.80} is too large", variable.name);
    if (sizes.size() == 1 || !lexer_.accept("{")) {
      variable.initial.push_back(initial_element(variable.type));
      variable.initial.back().offset = offset;
      return offset + variable.type.bytes();
    }
    u64 end = offset;
    if (lexer_.peek().text != "}") end = initial_value(variable, sizes.subspan(1), end);
    while (lexer_.accept(",")) end = initial_value(variable, sizes.subspan(1), end);
    lexer_.expect("}");
    return std::max(end, offset + sizes[0]);
  }

  InitialValue initial_element(Type type) {
    if (lexer_.peek().kind == Token::word) return initial_address();
    const u64 bits = lexer_.expression().as(type);
    if (!lexer_.accept("(")) return {.bits = bits};
    // The number was a mask that picks one byte.
    InitialValue value =
        lexer_.peek().kind == Token::word ? initial_address() : InitialValue{.bits = lexer_.expression().bits};
    value.shift = std::countr_zero(bits) % 64;
    lexer_.expect(")");
    return value;
  }

  InitialValue initial_address() {
    InitialValue value{.symbol = name()};
    if (value.symbol == "generic" && lexer_.accept("(")) {
      value.symbol = name();
      lexer_.expect(")");
    }
    value.bits = offset();
    return value;
  }

  u64 offset() { return lexer_.peek().text == "+" || lexer_.peek().text == "-" ? lexer_.expression().bits : 0; }

  std::vector<const Declaration*> declarations() {
    const Declaration common = qualifiers();
    std::vector<const Declaration*> result{declarator(common)};
    while (lexer_.accept(",")) result.push_back(declarator(common));
    lexer_.expect(";");
    return result;
  }

  std::vector<const Declaration*> parameters() {
    std::vector<const Declaration*> result;
    if (!lexer_.accept("(") || lexer_.accept(")")) return result;
    do {
      result.push_back(declarator(qualifiers()));
      const Declaration& added = *result.back();
      if ((added.space != Space::param && added.space != Space::reg) || added.range != 0) {
        fail_at(added.line, "{:.80} cannot be a parameter", added.name);
      }
    } while (lexer_.accept(","));
    lexer_.expect(")");
    return result;
  }

  void function() {
    Function result{.is_kernel = lexer_.peek().text == ".entry", .line = lexer_.next().line};
    if (lexer_.accept(".attribute")) skip_attribute();
    if (!result.is_kernel) result.results = parameters();
    result.name = name();
    result.parameters = parameters();
    // Such as .maxntid: they guide the assembler.
    while (lexer_.peek().kind == Token::directive) {
      if (lexer_.next().text == ".pragma") skip_past(";");
      while (lexer_.peek().kind == Token::number || lexer_.peek().text == ",") lexer_.next();
    }
    if (!lexer_.accept(";")) body(result);

    const auto [known, is_new] = syntax_.function_indices.emplace(result.name, syntax_.functions.size());
    if (is_new) syntax_.functions.emplace_back();
    Function& slot = syntax_.functions[known->second];
    if (slot.has_body && result.has_body) fail_at(result.line, "{:.80} is defined twice", result.name);
    if (!slot.has_body) slot = std::move(result);
  }

  void body(Function& function) {
    function.has_body = true;
    function.scopes.resize(2);
    for (const Declaration* each : function.parameters) function.scopes[0].names[each->name] = each;
    for (const Declaration* each : function.results) function.scopes[0].names[each->name] = each;
    source_ = {};
    lexer_.expect("{");
    for (u32 scope = 1, depth = 1; depth > 0;) {
      if (lexer_.accept("{")) {
        count_statement();
        if (++depth > max_nesting) fail_at(line(), "blocks are nested more than {} deep", max_nesting);
        function.scopes.push_back({.parent = scope});
        scope = function.scopes.size() - 1;
      } else if (lexer_.accept("}")) {
        scope = function.scopes[scope].parent;
        --depth;
      } else if (lexer_.peek().kind == Token::directive) {
        directive(function.scopes[scope]);
      } else if (!lexer_.accept(";")) {
        statement(function, scope);
      }
    }
    trim_widened_loads(function);
  }

  void directive(Scope& scope) {
    const u32 at = line();
    if (lexer_.accept(".loc")) {
      source_.file = lexer_.count("a file number", UINT32_MAX);
      source_.line = lexer_.count("a line number", UINT32_MAX);
      lexer_.count("a column", UINT32_MAX);
      if (lexer_.accept(",")) skip_line(at);
    } else if (lexer_.accept(".pragma")) {
      pragma();
    } else if (lexer_.accept(".file")) {
      file();
    } else if (!accept_linkage()) {
      for (const Declaration* each : declarations()) (each->range != 0 ? scope.ranges : scope.names)[each->name] = each;
    }
  }

  void pragma() {
    constexpr std::string_view prefix = "\"used_bytes_mask ";
    if (const std::string_view text = lexer_.peek().text; text.starts_with(prefix)) {
      const auto mask = parse_unsigned(trim(text.substr(prefix.size(), text.size() - prefix.size() - 1)));
      used_bytes_ = low32(mask.value_or(UINT32_MAX));
    }
    skip_past(";");
  }

  void label(const Token& token, Scope& scope, u32 next_instruction) {
    if (lexer_.accept(".callprototype") || lexer_.accept(".calltargets")) {
      skip_past(";");
    } else if (lexer_.accept(".branchtargets")) {
      std::vector<std::string_view>& table = scope.branch_tables[token.text];
      table.push_back(name());
      while (lexer_.accept(",")) table.push_back(name());
      lexer_.expect(";");
    } else if (!scope.labels.emplace(token.text, next_instruction).second) {
      fail_at(token.line, "the label {:.80} is defined twice", token.text);
    }
  }

  void statement(Function& function, u32 scope) {
    count_statement();
    Instruction instruction{.scope = scope, .line = line(), .source = source_};
    if (lexer_.accept("@")) instruction.guard = Operand{.is_negated = lexer_.accept("!"), .text = name()};
    const Token first = lexer_.expect(Token::word, "an instruction or '}'");
    if (!instruction.guard && lexer_.accept(":")) {
      label(first, function.scopes[scope], function.instructions.size());
      return;
    }
    instruction.name = first.text;
    instruction.used_bytes = std::exchange(used_bytes_, UINT32_MAX);
    if (!lexer_.accept(";")) instruction.operands = operands(";", instruction.opcode() == "call", 0);
    function.instructions.push_back(std::move(instruction));
  }

  std::vector<Operand> operands(std::string_view last, bool is_call, unsigned depth) {
    std::vector<Operand> result;
    if (depth > 2) fail_at(line(), "operands are nested too deeply");
    if (lexer_.accept(last)) return result;
    do {
      if (result.size() == max_list_size) fail_at(line(), "more than {} operands", max_list_size);
      result.push_back(operand(is_call, depth));
      if (lexer_.accept("|")) {
        result.back() = {.kind = Operand::pair, .elements = {result.back(), {.text = name()}}};
      }
    } while (lexer_.accept(","));
    lexer_.expect(last);
    return result;
  }

  Operand operand(bool is_call, unsigned depth) {
    if (lexer_.accept("{")) return {.kind = Operand::list, .elements = operands("}", false, depth + 1)};
    if (is_call && lexer_.accept("(")) return {.kind = Operand::list, .elements = operands(")", false, depth + 1)};
    if (lexer_.accept("[")) {
      Operand result{.kind = Operand::address};
      if (lexer_.peek().kind == Token::word) result.text = name();
      result.value.bits = result.text.empty() ? lexer_.expression().bits : offset();
      // Textures and tensor maps take coordinates.
      if (lexer_.accept(","))
        result.elements = operands("]", false, depth + 1);
      else
        lexer_.expect("]");
      return result;
    }
    if (lexer_.accept("!")) return {.is_negated = true, .text = name()};
    if (lexer_.peek().kind != Token::word || lexer_.peek().text == "WARP_SZ") {
      return {.kind = Operand::literal, .value = lexer_.expression()};
    }
    return {.text = name(), .value = {.bits = offset()}};
  }

  Lexer lexer_;
  Syntax syntax_;
  SourceLine source_;
  u32 used_bytes_ = UINT32_MAX;
  u32 statements_ = 0;
};

} // namespace

Syntax parse(std::string_view text) {
  if (text.size() > max_text_size) fail_at(1, "the module is larger than {} MiB", max_text_size / 1_MiB);
  return Parser(text).module();
}

} // namespace baregpu::mock::ptx
