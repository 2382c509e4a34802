// Fusion, memory, symbolic lengths, search and errors, as a user of the tensor library meets them.

#include "tests/compiler/rig.hpp"

#include <baregpu/ops.hpp>

#include <cmath>
#include <thread>

namespace baregpu::test {

using tensor::Op;

TEST_CASE("elementwise chains, softmax, layer norm and a dense layer are one kernel each") {
  Rig rig;
  const Tensor x = rig.integers({37, 130}, DType::f32);
  const Tensor row = rig.integers({130}, DType::f32);
  CHECK(rig.launches_of(sqrt(abs(sin(x) * exp(row) + 1)) - where(x > 0, x, row)) == 1);
  CHECK(rig.launches_of(maximum(matmul(x, rig.integers({130, 130}, DType::f32)) + row, 0)) == 1);
  const Tensor centred = x - mean(x, {1}, true);
  CHECK(rig.launches_of(centred / sqrt(mean(centred * centred, {1}, true) + 1e-5) * row) == 1);
  for (const int axis : {0, 1}) {
    const Tensor shares = softmax(x, axis);
    CHECK(rig.launches_of(shares) == 1);
    for (const float total : sum(shares, {axis}).to_vector<float>()) REQUIRE(total == doctest::Approx(1));
  }
  CHECK(rig.launches_of(reshape(x, {-1})) == 0);
}

TEST_CASE("a graph 100,000 nodes deep compiles to a few kernels, and is dropped, without recursion") {
  Rig rig;
  const Tensor step = Tensor::from<int>(std::vector{1, 2, 3}, {3}, rig.device);
  const auto chain = [&] {
    Tensor x = step;
    for (int i = 0; i < 100'000; ++i) x = x + step;
    return x;
  };
  CHECK(chain().to_vector<int>() == std::vector{100'001, 200'002, 300'003});
  CHECK(rig.statistics().kernels <= 3);
  CHECK(chain().size() == 3);
}

TEST_CASE("a sum of more tensors than a kernel has arguments is cut into several") {
  Rig rig;
  Tensor total = zeros({2}, DType::i32, rig.device);
  for (int i = 0; i < 600; ++i) total = total + Tensor::from<int>(std::vector{i, 1}, {2}, rig.device);
  CHECK(total.to_vector<int>() == std::vector{599 * 300, 600});
}

TEST_CASE("rows of a large matrix share the loads of a few vectors") {
  Rig rig;
  const Tensor matrix = rig.integers({2051, 32}, DType::f16);
  rig.check(
      {matmul(matrix, rig.integers({32}, DType::f16)), matmul(rig.integers({3, 32}, DType::f32), transpose(matrix))});
}

TEST_CASE("long reductions are split, whatever their length") {
  Rig rig;
  for (const std::int64_t count : {300'000, 300'007}) {
    const Tensor total = sum(arange(count, DType::i32, rig.device));
    CHECK(rig.launches_of(total) == 2);
    CHECK(total.item<std::int64_t>() == count * (count - 1) / 2);
  }
}

TEST_CASE("indices go past 32 bits") {
  Rig rig;
  constexpr std::int64_t side = 100'003;
  const Tensor square = reshape(arange(side * side, DType::i64, rig.device), {side, side});
  const Tensor corner =
      tensor::strided_slice(reshape(transpose(square), {-1}), {(side * side) - 1}, {-side * 50'000}, {3});
  const std::int64_t last = (side * side) - 1;
  CHECK(corner.to_vector<std::int64_t>() == std::vector<std::int64_t>{last, last - 50'000, last - 100'000});
}

TEST_SUITE("release") {
  TEST_CASE("a loop passes 2^32 points") {
    const Device device = open_device("cpu");
    constexpr std::int64_t count = 5'000'000'011;
    CHECK(sum(arange(count, DType::i64, device) >= 7).item<std::int64_t>() == count - 7);
  }
}

TEST_CASE("empty tensors work") {
  Rig rig;
  const Tensor empty = rig.integers({3, 0}, DType::f32);
  CHECK(exp(empty).to_vector<float>().empty());
  CHECK(sum(empty, {1}).to_vector<float>() == std::vector<float>(3, 0));
  CHECK(tensor::pad(empty, {0, 1}, {0, 0}, 7).to_vector<int>() == std::vector(3, 7));
  CHECK(std::isnan(mean(empty).item<float>()));
}

TEST_CASE("a plain scalar does not widen a tensor") {
  Rig rig;
  const Tensor bytes = full({1}, 200, DType::u8, rig.device);
  CHECK((bytes + 1).dtype() == DType::u8);
  CHECK((bytes * 0.5).dtype() == DType::f32);
  CHECK((astype(bytes, DType::f16) * 0.1).dtype() == DType::f16);
  CHECK((bytes + astype(bytes, DType::i8)).dtype() == DType::i16);
}

TEST_CASE("a plain number that the tensor's type cannot hold keeps its value in comparisons and powers") {
  Rig rig;
  const auto one = [&](Scalar value, DType dtype) { return full({1}, value, dtype, rig.device); };
  CHECK((one(200, DType::u8) < 300).item<bool>());
  CHECK((one(5, DType::u64) > -1).item<bool>());
  CHECK((-1 < one(5, DType::u64)).item<bool>());
  CHECK(not_equal(one(UINT64_MAX, DType::u64), -1).item<bool>());
  CHECK(equal(one(UINT64_MAX, DType::u64), UINT64_MAX).item<bool>());
  CHECK((one(INT64_MAX, DType::i64) < std::uint64_t{1} << 63).item<bool>());
  CHECK((one(448, DType::f8e4m3) < 1000).item<bool>());
  CHECK((one(-448, DType::f8e4m3) > -INFINITY).item<bool>());
  CHECK(!(one(1, DType::f8e4m3) < NAN).item<bool>());
  CHECK(equal(one(0.1, DType::f16), 0.1).item<bool>());

  CHECK(equal(pow(one(-1, DType::bf16), 257), -1).item<bool>());
  CHECK(equal(pow(one(0x1p100, DType::bf16), 0.3), 0x1p30).item<bool>());
  CHECK(equal(pow(one(-1, DType::i8), 300), 1).item<bool>());
  CHECK(equal(pow(one(-1, DType::i8), 301), -1).item<bool>());
}

TEST_CASE("a scatter works in place only when nothing can see that") {
  Rig rig;
  const auto put = [&](const Tensor& base, int place) {
    return tensor::scatter(Op::identity, base, full({1}, place, DType::i32, rig.device),
                           ones({1}, DType::i32, rig.device), 0, true);
  };
  Tensor x = Tensor::from<int>(std::vector(4, 0), {4}, rig.device);
  x = put(x, 0);
  CHECK(rig.launches_of(x) == 1);

  const Tensor pending = x + 10;
  x = put(x, 1);
  CHECK(rig.launches_of(x) == 2);
  const Tensor view = reshape(x, {2, 2});
  eval(view);
  x = put(x, 2);
  CHECK(x.to_vector<int>() == std::vector{1, 1, 1, 0});
  CHECK(view.to_vector<int>() == std::vector{1, 1, 0, 0});
  CHECK(pending.to_vector<int>() == std::vector{11, 10, 10, 10});
}

TEST_CASE("one compilation serves every length of a symbolic axis") {
  Rig rig;
  const Tensor keys = rig.integers({40, 8}, DType::f32);
  const Tensor query = rig.integers({8}, DType::f32, 0, 1);
  const auto attend = [&](const Tensor& seen) { return matmul(softmax(matmul(seen, query)), seen) + mean(seen, {0}); };
  std::vector<std::vector<float>> results;
  std::uint64_t kernels = 0;
  for (int length = 1; length <= 40; ++length) {
    results.push_back(attend(prefix(keys, 0, symbol(length, 40, rig.device))).to_vector<float>());
    if (length == 1) kernels = rig.statistics().kernels;
  }
  CHECK(rig.statistics().kernels == kernels);
  for (const int length : {1, 17, 40}) {
    const auto expected = attend(tensor::strided_slice(keys, {0, 0}, {1, 1}, {length, 8})).to_vector<float>();
    for (int i = 0; i < 8; ++i) CHECK(results[length - 1][i] == doctest::Approx(expected[i]));
  }
  const Tensor columns = prefix(reshape(arange(6, DType::i32, rig.device), {2, 3}), 1, symbol(2, 3, rig.device));
  CHECK(columns.to_vector<int>() == std::vector{0, 1, 3, 4});
  check_error(ErrorKind::usage, "symbolic", [&] { reshape(columns, {6}); });
}

TEST_CASE("attention is one kernel, and agrees with the composition of products and softmax that f64 takes") {
  Rig rig;
  const Device host = open_device("cpu");
  for (const DType dtype : {DType::f16, DType::f32}) {
    const bool is_half = dtype == DType::f16;
    const Tensor query = rig.integers({4, 70, 40}, dtype);
    const Tensor keys = rig.integers({2, 90, 40}, dtype);
    const Tensor values = rig.integers({2, 90, is_half ? 24 : 19}, dtype);
    const Tensor mask = rig.integers({70, 90}, is_half ? DType::boolean : DType::f32, 0, 1);
    const auto attend = [&](const Device& device, DType type) {
      const auto moved = [&](const Tensor& x) { return astype(to_device(x, device), type); };
      const Tensor length = symbol(is_half ? 75 : 33, 90, device);
      const Tensor visible = is_half ? mask + equal(arange(90, DType::i32, rig.device), 0) : mask;
      eval(visible);
      return attention(moved(query), prefix(moved(keys), 1, length), prefix(moved(values), 1, length),
                       {.mask = to_device(visible, device), .causal = is_half});
    };
    const Tensor result = attend(rig.device, dtype);
    CHECK(rig.launches_of(result) == 1);
    CHECK(max(abs(to_device(result, host) - attend(host, DType::f64))).item<float>() < (is_half ? 8e-3 : 2e-5));
  }
}

TEST_CASE("a search finds a correct kernel, and another opening of the device finds its result") {
  Rig rig;
  for (const std::uint64_t searches : {1, 0}) {
    const Device device = open_device();
    set_search_width(device, 1);
    const Tensor x = Tensor::from<int>(std::vector(3 * 20, 2), {3, 20}, device);
    CHECK(sum(x, {1}).to_vector<int>() == std::vector(3, 40));
    CHECK(tensor::statistics(device).searches == searches);
    CHECK(tensor::statistics(device).compilations == searches);
    device.close();
  }
}

TEST_CASE("a mismatch throws at the call, naming the operation and both operands") {
  Rig rig;
  const Device other = open_device("cpu");
  const Tensor a = zeros({2, 3}, DType::f32, rig.device);
  const std::string first = "f32[2, 3] on " + rig.device.info().name;
  check_error(ErrorKind::usage, "add: the shapes do not broadcast: " + first + " and i8[4]",
              [&] { a + zeros({4}, DType::i8, rig.device); });
  check_error(ErrorKind::usage, "multiply: the devices differ: " + first + " and f32[3] on cpu",
              [&] { a* zeros({3}, DType::f32, other); });
  check_error(ErrorKind::usage, "matmul: the inner sizes differ: " + first + " and " + first, [&] { matmul(a, a); });
  check_error(ErrorKind::usage, "where: the condition is not bool", [&] { where(a, a, 1); });
  check_error(ErrorKind::usage, "cannot take the shape [-1, 4]", [&] { reshape(a, {-1, 4}); });
  check_error(ErrorKind::usage, "past the limit", [&] { zeros({INT64_MAX, 2}, DType::f32, rig.device); });
  check_error(ErrorKind::usage, "takes 8 bytes, and 4", [&] { Tensor::from<int>(std::vector{1}, {2}, rig.device); });
  check_error(ErrorKind::unsupported, "cannot reach",
              [&] { Tensor::from_buffer(other.allocate(16), {4}, DType::f32, rig.device); });
  check_error(ErrorKind::usage, "before anything was assigned", [] { exp(Tensor()); });
}

TEST_CASE("running out of memory leaves the device and its tensors usable") {
  Rig rig;
  const Tensor x = arange(4, DType::f32, rig.device) + 1;
  const Tensor huge = broadcast_to(x, {std::int64_t{1} << 40, 4}) * 2;
  check_error(ErrorKind::out_of_memory, "", [&] { eval({x, huge}); });
  CHECK(sum(x).item<float>() == 10);
}

TEST_CASE("threads share tensors, computed or not") {
  Rig rig;
  const Tensor shared = sum(arange(100, DType::i32, rig.device));
  std::vector<int> wrong(4);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < 30; ++i) {
        const Tensor own = Tensor::from<int>(std::vector{thread + i}, {}, rig.device);
        wrong[thread] += (shared + own).item<int>() == 4950 + thread + i ? 0 : 1;
      }
    });
  }
  threads.clear();
  CHECK(wrong == std::vector(4, 0));
}

TEST_CASE("each stage can be printed") {
  Rig rig;
  const Tensor total = sum(exp(rig.integers({8, 100}, DType::f32)), {1});
  CHECK(explain({&total, 1}, CompilerStage::graph).find("f32[8, 1] = reduce") != std::string::npos);
  CHECK(explain({&total, 1}, CompilerStage::kernels).find("< 100: loop") != std::string::npos);
  CHECK(explain({&total, 1}, CompilerStage::loops).find("vectorize") != std::string::npos);
  CHECK(explain({&total, 1}, CompilerStage::llvm).find("@reduce_8_100") != std::string::npos);
  CHECK(explain({&total, 1}, CompilerStage::assembly).find("reduce_8_100") != std::string::npos);
  CHECK(rig.statistics().launches == 0);
}

} // namespace baregpu::test
