#pragma once

#include "compiler/program.hpp"
#include "compiler/target.hpp"

#include <fmt/core.h>

#include <set>

namespace baregpu::compiler {

/// A legal program as a module of LLVM IR with one function.
///
/// On the CPU that is `void name(const uint64_t* arguments, uint32_t x, uint32_t y, uint32_t z, void* local)`.
/// On a GPU it takes a pointer for each buffer and 64 bits for each symbol.
std::string render_llvm(const Program& program, const Target& target, std::string_view name);

/// Writes a function's instructions. Narrow floats are held as integers, and indices in 32 bits where they fit.
class LlvmWriter {
public:
  struct Value {
    std::string element; ///< Such as "float".
    int lanes = 1;
    std::string name;

    std::string type() const;
    /// The type and the name, as an operand is written.
    std::string typed() const { return type() + " " + name; }
  };

  explicit LlvmWriter(const Target& target) : target_(target) {}

  template <typename... Args> void line(fmt::format_string<Args...> format, Args&&... args) {
    append(format, fmt::make_format_args(args...));
  }
  /// Writes an instruction that has a result.
  template <typename... Args>
  Value emit(std::string element, int lanes, fmt::format_string<Args...> format, Args&&... args) {
    Value result = start_result(std::move(element), lanes);
    append(format, fmt::make_format_args(args...));
    return result;
  }
  /// Declares an intrinsic and calls it.
  Value call(std::string element, int lanes, std::string_view function, const std::vector<Value>& arguments);
  void declare(std::string declaration) { declarations_.insert(std::move(declaration)); }

  /// Computes an expression here, unless the enclosing blocks already have.
  Value value(Expr expr);
  Value value(Expr expr, int lanes) { return broadcast(value(expr), lanes); }
  /// An index, as an integer of the given element type.
  Value index_as(Expr index, const std::string& element, int lanes = 1);
  void bind(Expr variable, Value value);
  void open_scope() { scopes_.emplace_back(); }
  void close_scope();

  std::string element_type(Expr expr) const;
  Value convert(std::string_view instruction, const Value& from, std::string element);
  Value address(const Memory& memory, Expr index);
  /// In bytes, for a scalar index.
  static std::int64_t alignment(const Memory& memory, Expr index);
  Value thread_id();

  const std::string& body() const { return body_; }
  const std::set<std::string>& declarations() const { return declarations_; }

private:
  void append(fmt::string_view format, fmt::format_args args);
  Value start_result(std::string element, int lanes);
  Value broadcast(const Value& scalar, int lanes);
  Value reinterpret(const Value& from, std::string element, int lanes);

  Value compute(Expr expr);
  Value constant(Expr expr) const;
  Value affine(Expr expr);
  Value index_operation(Expr expr);
  Value cast(Expr expr);
  Value arithmetic(Expr expr);
  Value float_extreme(Expr expr, const Value& a, const Value& b);
  Value load(Expr expr);
  Value lanes_operation(Expr expr);
  Value exchange(Expr expr);
  Value amd_matrix_multiply(Expr expr);
  Value nvidia_matrix_multiply(Expr expr);

  const Target& target_;
  std::string body_;
  std::set<std::string> declarations_;
  std::unordered_map<Expr, Value, Expr::Hash> values_;
  std::vector<std::vector<Expr>> scopes_{1};
  int results_ = 0;
};

} // namespace baregpu::compiler
