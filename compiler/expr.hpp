#pragma once

#include "base/function_ref.hpp"
#include "base/pinned.hpp"
#include "compiler/graph.hpp"

#include <deque>
#include <optional>

/// The values inside a kernel: interned, immutable, and simplified as they are built.
///
/// An index is an integer that never overflows and whose bounds are known. Any value can be a vector: it becomes one
/// by depending on ExprPool::lane(), and a scalar operand beside a vector is repeated.
namespace baregpu::compiler {

class ExprPool;
struct ExprNode;

class Expr {
public:
  Expr() = default;
  explicit Expr(const ExprNode* node) : node_(node) {}

  explicit operator bool() const { return node_ != nullptr; }
  const ExprNode* operator->() const { return node_; }
  const ExprNode& operator*() const { return *node_; }
  /// Equal expressions are the same node.
  bool operator==(const Expr&) const = default;
  Expr operator[](std::size_t operand) const;

  struct Hash {
    std::size_t operator()(Expr expr) const;
  };

private:
  const ExprNode* node_ = nullptr;
};

/// Beside the elementwise operations:
/// - variable: a loop counter, or a value that a statement defines. Attributes: its number.
/// - lane: the vector 0, 1, 2, ...
/// - affine: the sum of each operand times its attribute, plus the last attribute.
/// - floor_divide, modulo: of an index that is not negative, by the attribute.
/// - to_index: an i64 that is clamped to the two attributes.
/// - load: operands are an index and perhaps a mask; attributes are a Memory and a version. With more lanes than its
///   index, it reads consecutive elements.
/// - reduce: its operand, combined over one of the kernel's loops. Attributes: the combining Op, the loop.
/// - attention: a query's, key's, value's and the bias's element, as the whole value of a kernel.
/// - pack: a vector of its operands. extract: one lane. shuffle: the listed lanes of two vectors laid end to end.
/// - exchange: a u32 from the thread whose place in the wave is this one's xor the attribute.
/// - matrix_multiply: one tensor-core instruction; see matrix_unit.hpp.
struct ExprNode {
  Op op = Op::constant;
  DType dtype = DType::i64;
  bool is_index = false;
  int lanes = 1;
  std::vector<Expr> operands;
  Integers attributes;
  /// The bounds of an index, both included.
  std::int64_t low = 0;
  std::int64_t high = 0;
  /// Counts up in the order of creation, so that no order depends on addresses.
  std::uint32_t id = 0;
  ExprPool* pool = nullptr;
};

inline Expr Expr::operator[](std::size_t operand) const { return node_->operands[operand]; }
inline std::size_t Expr::Hash::operator()(Expr expr) const { return expr->id; }

using ExprMap = std::unordered_map<Expr, Expr, Expr::Hash>;

/// An array that a kernel reads or writes. Reading outside it gives some value and does no harm.
struct Memory {
  bool is_local = false;   ///< Shared by a workgroup; otherwise a kernel argument.
  std::int64_t number = 0; ///< The argument's number, or the byte offset in local memory.
  std::int64_t size = 0;   ///< In elements.
  DType dtype = DType::f32;
};

Memory memory_of(Expr load);

class ExprPool : Pinned {
public:
  /// Stores a node as it is.
  Expr intern(ExprNode node);
  /// Builds a node like `original`, which may be of another pool, on new operands, and simplifies it.
  Expr rebuild(Expr original, std::vector<Expr> operands);

  Expr index(std::int64_t value);
  Expr constant(DType dtype, std::uint64_t bits);
  Expr truth(bool value) { return constant(DType::boolean, value ? 1 : 0); }
  /// A new index from `low` to `high`.
  Expr variable(std::int64_t low, std::int64_t high);
  /// A new value.
  Expr variable(DType dtype, int lanes);
  Expr symbol(std::int64_t number, std::int64_t limit);
  Expr lane(int lanes);
  /// A version above 0 marks memory that the kernel also writes.
  Expr load(const Memory& memory, Expr index, std::int64_t version = 0);

private:
  std::deque<ExprNode> nodes_;
  std::unordered_multimap<std::uint64_t, Expr> by_hash_;
  std::int64_t variables_ = 0;
};

/// A constant of the type of `like`.
Expr real_like(Expr like, double value);
Expr integer_like(Expr like, std::int64_t value);
/// The value of a constant index, integer or bool.
std::optional<std::int64_t> known_value(Expr expr);
inline bool is_true(Expr expr) { return known_value(expr) == 1; }

/// An elementwise operation other than the two casts.
Expr apply(Op op, std::vector<Expr> operands);
Expr cast(Expr value, DType dtype);
Expr bitcast(Expr value, DType dtype);
Expr to_index(Expr integer, std::int64_t low, std::int64_t high);
Expr pack(std::vector<Expr> scalars);
Expr shuffle(Expr first, Expr second, Integers lanes);
/// One lane of a vector; a scalar stays as it is.
Expr lane_of(Expr vector, int lane);

// On indices, / and % round down and take a positive constant. A plain number takes the other operand's type.
Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);
Expr operator&(Expr a, Expr b);
Expr operator|(Expr a, Expr b);
Expr operator+(Expr a, std::int64_t b);
Expr operator-(Expr a, std::int64_t b);
Expr operator*(Expr a, std::int64_t b);
Expr operator/(Expr a, std::int64_t b);
Expr operator%(Expr a, std::int64_t b);
Expr operator&(Expr a, std::int64_t b);
Expr operator<<(Expr a, std::int64_t b);
Expr operator>>(Expr a, std::int64_t b);
Expr less(Expr a, Expr b);
Expr less(Expr a, std::int64_t b);
Expr equal(Expr a, Expr b);
Expr minimum(Expr a, Expr b);
Expr minimum(Expr a, std::int64_t b);
Expr maximum(Expr a, Expr b);
Expr maximum(Expr a, std::int64_t b);
Expr where(Expr condition, Expr a, Expr b);
Expr fma(Expr a, Expr b, Expr c);

/// Visits `root` and what it depends on, operands first and without recursion. Nodes that are `done` are skipped,
/// and a visit must make its node so.
void walk(Expr root, FunctionRef<bool(Expr)> done, FunctionRef<void(Expr)> visit);
/// Every node under the roots once, operands first.
std::vector<Expr> nodes_under(std::span<const Expr> roots);
std::vector<Expr> nodes_under(Expr root, Op op);
bool depends_on(Expr root, Expr part);

/// Rebuilds `root` in `pool` with the keys of `replacements` replaced. Its results are added to the map.
Expr substitute(ExprPool& pool, Expr root, ExprMap& replacements);
inline Expr substitute(Expr root, ExprMap& replacements) { return substitute(*root->pool, root, replacements); }

/// Writes expressions as numbered lines, each once.
class ExprPrinter {
public:
  /// Appends the lines that `expr` needs to `text`, and returns its name.
  std::string name(Expr expr, std::string& text, std::string_view indent);

private:
  std::unordered_map<Expr, std::string, Expr::Hash> names_;
};

} // namespace baregpu::compiler
