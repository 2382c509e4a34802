#pragma once

#include "base/fail.hpp"
#include "mock/ptx/types.hpp"

#include <deque>
#include <map>
#include <vector>

/// A PTX module as it was written. Names are views of its text, and are looked up only when a kernel is decoded.
namespace baregpu::mock::ptx {

template <typename... Args> [[noreturn]] void fail_at(u32 line, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::bad_input, "PTX line {}: {}", line, fmt::format(format, std::forward<Args>(args)...));
}

struct Literal {
  Format format = Format::signed_integer; ///< Or f32 or f64.
  u64 bits = 0;

  /// The bits that it stands for where a `type` is wanted.
  u64 as(Type type) const;
};

struct Operand {
  enum Kind : u8 {
    name,    ///< A register, variable, label or function, plus `value`.
    literal, ///< Only `value`.
    address, ///< [text + value]; `text` may be empty.
    list,    ///< {a, b}, or (a, b) in a call.
    pair,    ///< a|b
  };
  Kind kind = name;
  bool is_negated = false;
  std::string_view text;
  Literal value;
  std::vector<Operand> elements;
};

/// From .loc; all zero without one.
struct SourceLine {
  u32 file = 0;
  u32 line = 0;
};

struct Instruction {
  std::string_view name; ///< With its modifiers, such as "ld.global.f32".
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  u32 scope = 0;
  u32 line = 0;
  SourceLine source;
  /// A bit for each byte of a vector load that the program needs, from the pragma used_bytes_mask.
  u32 used_bytes = UINT32_MAX;

  std::string_view opcode() const { return name.substr(0, name.find('.')); }
};

/// One element of a variable's initial value.
struct InitialValue {
  u64 offset = 0;
  u64 bits = 0; ///< Added to the address of `symbol`, if there is one.
  std::string_view symbol;
  u8 shift = 0; ///< Picks a byte of an address.
};

struct Declaration {
  std::string_view name;
  Space space = Space::reg;
  Type type;
  u32 vector = 1;
  u32 range = 0; ///< N for the registers name<N>.
  u32 alignment = 1;
  u64 size = 0; ///< Zero for an array of unstated length.
  u32 line = 0;
  std::vector<InitialValue> initial;
};

struct Scope {
  u32 parent = 0; ///< Scope 0 is the outermost.
  std::map<std::string_view, const Declaration*> names;
  std::map<std::string_view, const Declaration*> ranges;
  std::map<std::string_view, u32> labels; ///< The index of the instruction that follows.
  std::map<std::string_view, std::vector<std::string_view>> branch_tables;
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  bool has_body = false;
  u32 line = 0;
  std::vector<const Declaration*> parameters;
  std::vector<const Declaration*> results;
  std::vector<Scope> scopes;
  std::vector<Instruction> instructions;
};

struct Syntax {
  std::deque<Declaration> declarations;
  std::map<std::string_view, const Declaration*> variables; ///< Those outside any function.
  std::vector<Function> functions;
  std::map<std::string_view, u32> function_indices;
  std::map<u32, std::string_view> files;
};

/// ErrorKind::bad_input, with the line, if `text` is malformed or past a limit. The result refers to `text`.
Syntax parse(std::string_view text);

} // namespace baregpu::mock::ptx
