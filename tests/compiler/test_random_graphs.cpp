// Random graphs with awkward sizes, under random transforms, against a plain evaluator. Values are small whole
// numbers, so that the order of a sum cannot change it.

#include "compiler/element.hpp"
#include "tests/compiler/rig.hpp"

#include <baregpu/ops.hpp>

#include <algorithm>

namespace baregpu::test {
namespace {

using tensor::Op;

class Generator {
public:
  Generator(Rig& rig, std::uint64_t seed) : rig_(rig), random_(rig.random) { random_ = Random(seed); }

  std::vector<Tensor> graph() {
    Shape shape(random_.between(1, 3));
    for (std::int64_t& size : shape) size = pick<std::int64_t>({1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 33});
    if (shape.size() < 3 && random_.below(3) == 0) shape.back() = pick<std::int64_t>({64, 100, 257, 600});
    made_ = {rig_.integers(shape, pick({DType::f32, DType::f32, DType::f32, DType::f16, DType::i32, DType::i8}))};
    for (auto steps = random_.between(3, 12); steps > 0; --steps) {
      const Tensor x = random_.below(5) == 0 ? any() : made_.back();
      try {
        const Tensor result = random_.below(2) == 0 ? move(x) : compute(x);
        if (result.size() <= 30'000 && result.rank() <= 5 && result.size() > 0) made_.push_back(result);
      } catch (const Error& error) {
        REQUIRE(std::string_view(error.what()).find("symbolic") != std::string_view::npos);
      }
    }
    return {made_.back(), any()};
  }

  /// A matrix product with views, casts and symbolic lengths around it.
  Tensor product() {
    const auto size = [&] { return pick<std::int64_t>({2, 5, 8, 16, 17, 32, 40, 67, 72}); };
    const DType dtype = pick({DType::f32, DType::f32, DType::f16, DType::f16, DType::bf16, DType::f8e4m3, DType::f8e5m2,
                              DType::f64, DType::i32});
    const auto operand = [&](Shape shape) {
      const bool is_transposed = random_.below(2) == 0;
      if (is_transposed) std::swap(shape[shape.size() - 1], shape[shape.size() - 2]);
      const Tensor x = rig_.integers(shape, dtype);
      return is_transposed ? transpose(x) : x;
    };
    const std::int64_t k = random_.below(4) == 0 ? 300 : size();
    Tensor a = operand({between(1, 2), size(), k});
    Tensor b = operand({k, size()});
    if (random_.below(4) == 0) a = shorten(a, static_cast<int>(between(1, 2)));
    if (random_.below(4) == 0) b = shorten(b, 1);
    const Tensor result =
        matmul(a, b, {.dtype = size_of(dtype) == 1 ? DType::f32 : dtype, .tf32 = random_.below(2) == 0});
    return random_.below(2) == 0 ? result
                                 : transpose(maximum(result + rig_.integers({result.shape(-1)}, result.dtype()), 0));
  }

  /// A plain product with one or two short sides, for which the CPU reads operands in place or streams them.
  Tensor skinny_product() {
    Shape sizes{pick<std::int64_t>({2, 3, 8, 13}), pick<std::int64_t>({3, 9, 24, 33}), pick<std::int64_t>({256, 301})};
    for (std::size_t i = 0; i < 2; ++i) std::swap(sizes[i], sizes[i + random_.below(3 - i)]);
    const auto operand = [&](std::int64_t rows, std::int64_t columns) {
      return random_.below(3) == 0 ? transpose(rig_.integers({columns, rows}, DType::f32))
                                   : rig_.integers({rows, columns}, DType::f32);
    };
    const Tensor a = operand(sizes[0], sizes[1]);
    return matmul(random_.below(3) == 0 ? shorten(a, static_cast<int>(between(0, 1))) : a, operand(sizes[1], sizes[2]));
  }

  /// Blocks of 8-bit weights with a scale each, times a vector of floats or of short integers.
  Tensor quantised_product() {
    const Shape blocks{between(1, 9), between(1, 5), pick<std::int64_t>({16, 32, 40})};
    const Tensor weights = rig_.integers(blocks, DType::i8, -128, 127);
    const Tensor scales = astype(rig_.integers({blocks[0], blocks[1], 1}, DType::f16), DType::f32);
    const Tensor x = rig_.integers({blocks[1], blocks[2]}, pick({DType::f32, DType::i16}), -100, 100);
    return sum(is_float(x.dtype()) ? weights * scales * x
                                   : astype(weights, DType::i32) * astype(x, DType::i32) * scales,
               {1, 2});
  }

  Tensor convolution() {
    const std::int64_t channels = pick<std::int64_t>({1, 3, 8});
    const std::int64_t filters = pick<std::int64_t>({5, 16});
    const DType dtype = pick({DType::f32, DType::f16});
    Tensor x = rig_.integers({2, channels, between(5, 9), between(5, 18)}, dtype);
    x = tensor::pad(x, {0, 0, 1, 1}, {0, 0, 1, 1}, 0);
    for (const int axis : {2, 3}) x = tensor::window(x, axis, 3, between(1, 2), between(1, 2));
    x = reshape(x, {2, 1, channels, x.shape(2), x.shape(3), 3, 3});
    const bool is_weight_gradient = random_.below(3) == 0;
    const Tensor other = rig_.integers(is_weight_gradient ? Shape{2, filters, 1, x.shape(3), x.shape(4), 1, 1}
                                                          : Shape{1, filters, channels, 1, 1, 3, 3},
                                       dtype);
    return sum(tensor::widened(x) * tensor::widened(other), is_weight_gradient ? Axes{0, 3, 4} : Axes{2, 5, 6});
  }

  /// Attention with enough queries to be one kernel, with every kind of mask and of symbolic length.
  Tensor fused_attention() {
    const DType dtype = pick({DType::f32, DType::f32, DType::f16});
    const std::int64_t queries = pick<std::int64_t>({16, 21, 70});
    const std::int64_t keys = pick<std::int64_t>({1, 5, 33, 99, 130});
    const std::int64_t depth = pick<std::int64_t>({1, 5, 8, 19});
    const std::int64_t heads = between(1, 2);
    Tensor query = rig_.integers({2, queries, depth}, dtype);
    Tensor key = random_.below(3) == 0 ? transpose(rig_.integers({heads, depth, keys}, dtype))
                                       : rig_.integers({heads, keys, depth}, dtype);
    const Tensor value = rig_.integers({heads, keys, pick<std::int64_t>({1, 3, 12, 17})}, dtype);
    if (random_.below(3) == 0) query = shorten(query, 1);
    if (random_.below(3) == 0 && keys > 1) key = shorten(key, 1);
    AttentionOptions options{.causal = random_.below(2) == 0};
    if (random_.below(3) != 0) {
      const Shape shape{random_.below(3) == 0 ? 1 : queries, keys};
      options.mask = rig_.integers(shape, pick({DType::boolean, DType::f32}), 0, 1);
    }
    return attention(query, key, value, options);
  }

  /// Enough rows, with two reductions each, for the CPU to prefetch around them.
  Tensor many_rows() {
    const Tensor x = rig_.integers({between(1030, 1100), between(128, 140)}, DType::f32);
    const Tensor shifted = x - max(x, {1}, true);
    return shifted + sum(shifted, {1}, true);
  }

private:
  template <typename T> T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_.below(choices.size())];
  }
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_.below(high - low + 1));
  }
  Tensor any() { return made_[random_.below(made_.size())]; }
  Tensor shorten(const Tensor& x, int axis) {
    return prefix(x, axis, symbol(between(0, x.shape(axis)), x.shape(axis), x.device()));
  }

  /// Small enough for any sum of them to be exact.
  static Tensor tame(const Tensor& x) { return is_float(x.dtype()) ? maximum(minimum(tensor::widened(x), 9), -9) : x; }

  Tensor regroup(const Tensor& x) {
    Shape shape;
    std::int64_t rest = x.size();
    for (auto axes = random_.below(3); axes > 0; --axes) {
      std::int64_t divisor = between(1, 20);
      while (rest % divisor != 0) --divisor;
      shape.insert(shape.begin() + between(0, std::ssize(shape)), divisor);
      rest /= divisor;
    }
    shape.insert(shape.begin() + between(0, std::ssize(shape)), rest);
    return reshape(x, shape);
  }

  Tensor move(const Tensor& x) {
    const int axis = static_cast<int>(random_.below(x.rank()));
    const std::int64_t size = x.shape(axis);
    Shape shape = x.shape();
    Shape first(shape.size(), 0);
    Shape second(shape.size(), 0);
    switch (random_.below(9)) {
    case 0: return transpose(x, axis, static_cast<int>(random_.below(x.rank())));
    case 1:
      first[axis] = between(0, 3);
      second[axis] = between(0, 3);
      return tensor::pad(x, first, second, between(0, 1));
    case 2:
      std::ranges::fill(second, 1);
      first[axis] = between(0, size - 1);
      second[axis] = pick({1, 1, 2, 3, -1, -2});
      shape[axis] = 1 + (second[axis] > 0 ? (size - 1 - first[axis]) / second[axis] : first[axis] / -second[axis]);
      return tensor::strided_slice(x, first, second, shape);
    case 3:
      return tensor::window(x, axis, between(1, std::min<std::int64_t>(3, (size + 1) / 2)), between(1, 2),
                            between(1, 2));
    case 4: {
      shape.insert(shape.begin() + axis, 1);
      const Tensor view = reshape(x, shape);
      shape[axis] = between(2, 9);
      return broadcast_to(view, shape);
    }
    case 5: return size > 1 && random_.below(2) == 0 ? shorten(x, axis) : contiguous(x);
    default: return regroup(x);
    }
  }

  Tensor indices(const Tensor& x, int axis, bool is_unique) {
    Shape shape = x.shape();
    shape[axis] = between(1, 9);
    if (!is_unique) return rig_.integers(shape, pick({DType::i32, DType::i64}), -1, static_cast<int>(x.shape(axis)));
    Shape line(shape.size(), 1);
    line[axis] = shape[axis];
    return broadcast_to(
        reshape(arange(shape[axis], DType::i32, x.device()) + symbol(between(0, 4), 4, x.device()) - 1, line), shape);
  }

  Tensor binary(const Tensor& x) {
    const Tensor earlier = any();
    Shape shape = x.shape();
    if (random_.below(2) == 0) shape[random_.below(shape.size())] = 1;
    const Tensor other = earlier.shape() == x.shape() ? earlier : rig_.integers(shape, x.dtype());
    const auto [a, b] = tensor::unify("binary", tame(x), tame(other));
    const Op op = pick({Op::add, Op::subtract, Op::multiply, Op::maximum, Op::minimum, Op::divide, Op::remainder,
                        Op::bit_xor, Op::shift_left, Op::shift_right});
    if (!compiler::accepts(op, a.dtype()) || (op == Op::divide && is_float(a.dtype()))) return where(a < b, a, other);
    return tensor::elementwise(op, {a, b});
  }

  Tensor compute(const Tensor& x) {
    const int axis = static_cast<int>(random_.below(x.rank()));
    const Op combine = pick({Op::add, Op::add, Op::maximum, Op::minimum});
    const bool is_unique = random_.below(2) == 0;
    switch (random_.below(10)) {
    case 0:
      return astype(tame(x), pick({DType::f32, DType::f16, DType::bf16, DType::f64, DType::i64, DType::i16, DType::u8,
                                   DType::boolean}));
    case 1: return tensor::reduce(combine, tame(x), {axis});
    case 2: return tensor::reduce(combine, tame(x), axis == 0 ? tensor::all_axes(x) : Axes{0, axis});
    case 3: return maximum(tame(x), tame(tensor::reduce(combine, tame(x), {axis})));
    case 4: return tensor::scan(combine, tame(x), axis);
    case 5: return x.shape() == live_shape(x) ? tensor::gather(x, indices(x, axis, is_unique), axis) : x;
    case 6: {
      const Tensor places = indices(x, axis, is_unique);
      const Tensor base = tame(x);
      return tensor::scatter(random_.below(2) == 0 ? combine : Op::identity, base, places,
                             rig_.integers(places.shape(), base.dtype()), axis, is_unique);
    }
    default: return binary(x);
    }
  }

  Rig& rig_;
  Random& random_;
  std::vector<Tensor> made_;
};

void check_seeds(Rig& rig, std::uint64_t first, std::uint64_t count) {
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    INFO("seed " << seed);
    Generator generator(rig, seed);
    rig.check(generator.graph(), 1);
    if (seed % 4 == 0) rig.check({generator.product()}, 1);
    if (seed % 5 == 2) rig.check({generator.quantised_product()}, 1);
    if (seed % 10 == 1) rig.check({generator.convolution()}, 1);
    // What follows tries lowerings that only the CPU has.
    if (rig.target.is_gpu()) continue;
    if (seed % 4 == 3) rig.check({generator.skinny_product()}, 1);
    if (seed % 10 == 4) rig.check({generator.convolution()}, 1);
    if (seed % 100 == 5) rig.check({generator.many_rows()});
    if (seed % 4 == 1) {
      const Tensor result = generator.fused_attention();
      rig.check({result}, 1, result.dtype() == DType::f16 ? 3e-3 : 1e-5);
    }
  }
}

} // namespace

TEST_CASE("random graphs keep their results under every transform") {
  Rig rig;
  check_seeds(rig, 0, 16);
  if (!rig.target.architecture.starts_with("x86-64")) return;
  // The oldest processors, which have no instructions for f16 or fma; then the tiles of the newest, on this one's.
  const compiler::Target host = rig.target;
  rig.target = {.architecture = "x86-64", .units = 3, .local_bytes = host.local_bytes, .converts_half = false};
  check_seeds(rig, 20, 5);
  rig.target = host;
  rig.target.vector_bytes = 64;
  rig.target.vector_registers = 32;
  rig.target.units = 48;
  check_seeds(rig, 28, 5);
}

TEST_SUITE("release") {
  TEST_CASE("many random graphs keep their results under every transform") {
    Rig rig;
    check_seeds(rig, 16, 300);
  }
}

} // namespace baregpu::test
