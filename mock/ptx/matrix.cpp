// Tensor-core instructions: mma, wmma, and the loads and stores of their fragments.
//
// One rule gives every layout that the ISA states for mma. A register holds a tile of 8 rows, in which lanes 4g to
// 4g + 3 hold row g; for B a "row" is a column. The ISA leaves wmma's layouts open, and they follow the same rule.
#include "mock/ptx/memory.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

enum Role : u8 { role_a, role_b, role_c };

/// Kept in Step::target.
struct Shape {
  u8 m = 0;
  u8 n = 0;
  u16 k = 0;
};

/// How a matrix is spread over a warp. B is seen transposed, so its columns also run along K.
struct Fragment {
  Role role;
  Type type;
  unsigned rows;
  unsigned columns;

  Fragment(Role role, Type type, Shape shape)
      : role(role), type(type), rows(role == role_b ? shape.n : shape.m), columns(role == role_c ? shape.n : shape.k) {}

  unsigned per_register() const { return std::max(32U / type.bits, 1U); }
  /// The neighbours in a row that one lane holds.
  unsigned run() const { return role == role_c ? 2 : per_register(); }
  unsigned elements() const { return rows * columns / warp_size; }
  unsigned registers() const { return elements() / per_register(); }
  Type register_type() const { return type.bits == 64 ? type::b64 : type::b32; }

  /// The row and column of lane 0's element.
  std::pair<unsigned, unsigned> origin(unsigned element) const {
    const unsigned tile = element / run();
    const unsigned across = columns / (4 * run());
    const unsigned tile_row = role == role_b ? tile / across : tile % (rows / 8);
    const unsigned tile_column = role == role_b ? tile % across : tile / (rows / 8);
    return {8 * tile_row, (4 * run() * tile_column) + (element % run())};
  }
};

/// The most elements of a matrix, which is A of m16n8k256.
constexpr unsigned max_elements = 16 * 256;

template <typename T> void read_elements(const u32* words, Type type, unsigned shift, T* values) {
  const auto each = [&](auto convert) {
    for (unsigned lane = 0; lane < warp_size; ++lane) values[lane] = convert(words[lane] >> shift, lane);
  };
  if constexpr (std::is_same_v<T, s64>) {
    each([&](u32 bits, unsigned) { return static_cast<s64>(extend(bits, type)); });
  } else if constexpr (std::is_same_v<T, double>) {
    each([&](u32 bits, unsigned lane) { return std::bit_cast<double>(join32(words[row + lane], bits)); });
  } else if (type.format == Format::f16) {
    each([](u32 bits, unsigned) { return widen_f16(bits); });
  } else if (type.bits == 8) {
    each([&](u32 bits, unsigned) { return static_cast<float>(widen(bits, type.format)); });
  } else {
    const u32 kept = type.format == Format::tf32 ? 0xffffe000 : UINT32_MAX;
    each([&](u32 bits, unsigned) { return std::bit_cast<float>(bits << (32 - type.bits) & kept); });
  }
}

/// Writes the matrix by rows; B is turned back, so that its rows run along N.
template <typename T> void unpack(const Warp& warp, const Fragment& fragment, const Reg* regs, T* matrix) {
  const unsigned row_step = fragment.role == role_b ? 1 : fragment.columns;
  const unsigned column_step = fragment.role == role_b ? fragment.rows : 1;
  const unsigned lane_step = fragment.run() * column_step;
  for (unsigned element = 0; element < fragment.elements(); ++element) {
    T values[warp_size];
    const unsigned shift = element % fragment.per_register() * fragment.type.bits;
    read_elements(warp.at(regs[element / fragment.per_register()]), fragment.type, shift, values);
    const auto [first_row, first_column] = fragment.origin(element);
    T* to = matrix + (first_row * row_step) + (first_column * column_step);
    for (unsigned group = 0; group < 8; ++group, to += row_step) {
      for (unsigned member = 0; member < 4; ++member) to[member * lane_step] = values[(4 * group) + member];
    }
  }
}

template <typename T>
void pack(Warp& warp, const Fragment& fragment, const Reg* regs, const T* matrix, bool stay_finite) {
  for (unsigned element = 0; element < fragment.elements(); ++element) {
    const auto [first_row, first_column] = fragment.origin(element);
    const T* from = matrix + (first_row * fragment.columns) + first_column;
    const Reg reg = regs[element / fragment.per_register()];
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      const T value = from[(lane / 4 * fragment.columns) + (lane % 4 * 2)];
      u32& word = warp.at(reg)[lane];
      if constexpr (std::is_same_v<T, s64>)
        word = stay_finite ? std::clamp<s64>(value, INT32_MIN, INT32_MAX) : value;
      else if constexpr (std::is_same_v<T, double>)
        warp.write64(reg, lane, std::bit_cast<u64>(value));
      else if (fragment.type.bits == 32)
        word = std::bit_cast<u32>(value);
      else
        word = word >> 16 | narrow_to_f16(std::bit_cast<u32>(value)) << 16;
    }
  }
}

void require_whole_warp(Warp& warp, const Step& step) {
  if (warp.active == all_lanes) return;
  stop(warp, step, std::countr_zero(warp.active), FaultCause::trap, "all 32 threads of a warp must take part");
}

/// The types of D, A, B and C are in the low bytes of Step::immediate, two each, and their registers in Step::list.
Type packed_type(const Step& step, unsigned index) {
  return {static_cast<Format>(step.immediate >> (16 * index) & 0xff),
          static_cast<u8>(step.immediate >> (16 * index + 8))};
}

template <typename T> void run_multiply(Warp& warp, const Step& step) {
  require_whole_warp(warp, step);
  ++warp.machine->traffic.matrix_instructions;
  const auto shape = std::bit_cast<Shape>(step.target);
  const Fragment d(role_c, packed_type(step, 0), shape);
  const Fragment a(role_a, packed_type(step, 1), shape);
  const Fragment b(role_b, packed_type(step, 2), shape);
  T left[max_elements];
  T right[max_elements];
  T sums[256];
  const Reg* regs = step.list->data() + d.registers();
  unpack(warp, a, regs, left);
  unpack(warp, b, regs + a.registers(), right);
  unpack(warp, {role_c, packed_type(step, 3), shape}, regs + a.registers() + b.registers(), sums);
  for (unsigned column = 0; column < shape.n; column += 8) {
    for (unsigned k = 0; k < shape.k; ++k) {
      const T* factors = right + (k * shape.n) + column;
      for (unsigned m = 0; m < shape.m; ++m) {
        const T factor = left[(m * shape.k) + k];
        T* sum = sums + (m * shape.n) + column;
        BAREGPU_EACH_LANE
        for (unsigned index = 0; index < 8; ++index) {
          if constexpr (std::is_same_v<T, double>)
            sum[index] = __builtin_fma(factor, factors[index], sum[index]);
          else if constexpr (std::is_same_v<T, float>)
            sum[index] += factor * factors[index];
          else
            sum[index] += step.mode.variant != 0 ? factor ^ factors[index] : factor * factors[index];
        }
      }
    }
  }
  pack(warp, d, step.list->data(), sums, step.mode.satfinite);
}

Shape take_shape(Decoder& decoder) {
  static constexpr std::pair<std::string_view, Shape> shapes[] = {
      {"m8n8k4", {8, 8, 4}},       {"m8n8k16", {8, 8, 16}},     {"m8n8k32", {8, 8, 32}},     {"m8n8k128", {8, 8, 128}},
      {"m16n8k4", {16, 8, 4}},     {"m16n8k8", {16, 8, 8}},     {"m16n8k16", {16, 8, 16}},   {"m16n8k32", {16, 8, 32}},
      {"m16n8k64", {16, 8, 64}},   {"m16n8k128", {16, 8, 128}}, {"m16n8k256", {16, 8, 256}}, {"m16n16k8", {16, 16, 8}},
      {"m16n16k16", {16, 16, 16}}, {"m8n32k16", {8, 32, 16}},   {"m32n8k16", {32, 8, 16}},
  };
  for (const auto& [name, shape] : shapes) {
    if (decoder.take(name)) return shape;
  }
  decoder.unsupported();
}

void take_sync(Decoder& decoder) {
  decoder.require_one({"sync"});
  decoder.take("aligned");
}

std::vector<Reg> fragment_registers(Decoder& decoder, const Operand& operand, const Fragment& fragment,
                                    bool is_written) {
  const Type type = fragment.type;
  const bool suits_c = type == type::f16 || type == type::f32 || type == type::f64 || type == type::s32;
  if (type.count != 1 || type.is_pred() || type.bits > 64 || (fragment.role == role_c && !suits_c) ||
      fragment.columns % (4 * fragment.run()) != 0) {
    decoder.unsupported();
  }
  // wmma's f16 multiplicands always take eight registers, some of them copies.
  const bool has_copies = decoder.opcode() == "wmma" && type == type::f16 && fragment.role != role_c;
  return decoder.members(operand, fragment.register_type(), has_copies ? 8 : fragment.registers(), is_written);
}

Step& make_aligned(Decoder& decoder, Step& step) {
  step.flow = Flow::aligned;
  step.in[3] = decoder.constant(all_lanes);
  return step;
}

void decode_matrix_multiply(Decoder& decoder) {
  if (decoder.take_prefixed("sp") || decoder.take("block_scale")) decoder.unsupported();
  take_sync(decoder);
  const Shape shape = take_shape(decoder);
  // wmma's fragments do not depend on how the matrices lay in memory.
  const unsigned layouts = (2 * decoder.require_one({"row", "col"})) + decoder.require_one({"row", "col"});
  if (decoder.opcode() == "mma" && layouts != 1) decoder.unsupported();
  std::array types{decoder.take_type(), type::f16, type::f16, decoder.take_type()};
  if (decoder.peek_type()) types = {types[0], types[3], decoder.take_type(), decoder.take_type()};
  const Mode mode{.variant = decoder.take_one({"and", "xor"}) == 1U, .satfinite = decoder.take("satfinite")};
  decoder.take("popc");
  decoder.take("rn");
  decoder.take("kind::f8f6f4");
  decoder.expect_operands(4);

  std::vector<Reg> regs;
  u64 packed_types = 0;
  constexpr Role roles[] = {role_c, role_a, role_b, role_c};
  for (unsigned index = 0; index < types.size(); ++index) {
    const Type type = types[index];
    if (type.is_float() != types[0].is_float() || (type.bits == 64) != (types[0] == type::f64) ||
        (!type.is_float() && roles[index] != role_c && type.bits > 8)) {
      decoder.unsupported();
    }
    const Fragment fragment(roles[index], type, shape);
    const std::vector<Reg> own = fragment_registers(decoder, decoder.operand(index), fragment, index == 0);
    if (own.size() < fragment.registers()) decoder.unsupported();
    regs.insert(regs.end(), own.begin(), own.begin() + fragment.registers());
    packed_types |= (static_cast<u64>(type.format) | u64{type.bits} << 8) << (16 * index);
  }
  Handler run = types[0].is_float() ? fastest<run_multiply<double>>() : run_multiply<s64>;
  if (types[0].is_float() && types[0] != type::f64) {
    decoder.note_approximate(); // The ISA states neither the order of the sums nor their rounding.
    run = fastest<run_multiply<float>>();
  }
  Step& step = make_aligned(decoder, decoder.emit(run));
  step.target = std::bit_cast<u32>(shape);
  step.immediate = packed_types;
  step.mode = mode;
  step.list = decoder.keep(std::move(regs));
}

/// Mode::variant holds the role, and 4 if the fragment's rows are not contiguous in memory.
template <Use Direction> void run_fragment_transfer(Warp& warp, const Step& step) {
  require_whole_warp(warp, step);
  const Fragment fragment(static_cast<Role>(step.mode.variant & 3), step.mode.type, std::bit_cast<Shape>(step.target));
  const bool is_transposed = (step.mode.variant & 4) != 0;
  const unsigned bits = fragment.type.bits;
  const unsigned at_once = is_transposed ? 1 : fragment.per_register();
  const unsigned size = at_once * bits / 8;
  std::array<u64, warp_size> starts{};
  for (unsigned lane = 0; lane < warp_size; ++lane) starts[lane] = place_of(warp, step, lane, 1).address;
  const u64 stride = *warp.at(step.in[2]);

  for (unsigned element = 0; element < step.list->size() * fragment.per_register(); element += at_once) {
    const auto [first_row, first_column] = fragment.origin(element % fragment.elements());
    const Reg reg = (*step.list)[element / fragment.per_register()];
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      const u64 matrix_row = first_row + (lane / 4);
      const u64 column = first_column + (lane % 4 * fragment.run());
      const u64 index = is_transposed ? (column * stride) + matrix_row : (matrix_row * stride) + column;
      std::byte* memory = locate(warp, step, lane, {step.space, starts[lane] + (index * bits / 8), size}, Direction);
      for (unsigned offset = 0; offset < size; offset += 4) {
        std::byte* word = reinterpret_cast<std::byte*>(warp.at(reg + (offset / 4 * row)) + lane);
        word += element % fragment.per_register() * bits / 8;
        if (Direction == Use::read)
          std::memcpy(word, memory + offset, std::min(size, 4U));
        else
          std::memcpy(memory + offset, word, std::min(size, 4U));
      }
    }
  }
}

void decode_wmma(Decoder& decoder) {
  const unsigned form = decoder.require_one({"load", "store", "mma"});
  if (form == 2) return decode_matrix_multiply(decoder);
  const bool is_load = form == 0;
  const auto role = static_cast<Role>(std::min(decoder.require_one({"a", "b", "c", "d"}), 2U));
  take_sync(decoder);
  const bool is_transposed = (decoder.require_one({"row", "col"}) == 1) != (role == role_b);
  const Shape shape = take_shape(decoder);
  const Space space = decoder.take_space();
  const Fragment fragment(role, decoder.take_type(), shape);
  if (is_transposed && fragment.type.bits < 8) decoder.unsupported();

  const Address address = decoder.address(decoder.operand(is_load ? 1 : 0), space);
  std::vector<Reg> regs = fragment_registers(decoder, decoder.operand(is_load ? 0 : 1), fragment, is_load);
  const Reg stride = decoder.operand_count() > 2 ? decoder.source(2, type::b32)
                                                 : decoder.constant(is_transposed ? fragment.rows : fragment.columns);
  const Handler run = is_load ? run_fragment_transfer<Use::read> : run_fragment_transfer<Use::write>;
  Step& step = make_aligned(decoder, decoder.emit_access(run, address));
  step.in[2] = stride;
  step.target = std::bit_cast<u32>(shape);
  step.mode = {.type = fragment.type, .variant = static_cast<u8>(role | (is_transposed ? 4 : 0))};
  step.list = decoder.keep(std::move(regs));
}

/// An 8x8 matrix of 16-bit elements. In a register, it lies by rows just as it does here.
using Tile = std::array<u16, 64>;

Tile transposed(const Tile& tile) {
  Tile result{};
  for (unsigned index = 0; index < tile.size(); ++index) result[index] = tile[(index % 8 * 8) + (index / 8)];
  return result;
}

/// Lane 8i + r gives the address of row r of matrix i.
template <Use Direction> void run_tile_transfer(Warp& warp, const Step& step) {
  require_whole_warp(warp, step);
  constexpr unsigned row_bytes = 16;
  std::array<std::byte*, warp_size> rows{};
  for (unsigned lane = 0; lane < 8U * step.count; ++lane) {
    rows[lane] = locate(warp, step, lane, place_of(warp, step, lane, row_bytes), Direction);
  }
  for (std::size_t index = 0; index < step.count; ++index) {
    Tile tile{};
    u32* words = warp.at(step.data[index]);
    if (Direction == Use::write) std::memcpy(tile.data(), words, sizeof tile);
    for (std::size_t r = 0; r < 8 && Direction == Use::read; ++r)
      std::memcpy(&tile[8 * r], rows[(8 * index) + r], row_bytes);
    if (step.mode.variant != 0) tile = transposed(tile);
    for (std::size_t r = 0; r < 8 && Direction == Use::write; ++r)
      std::memcpy(rows[(8 * index) + r], &tile[8 * r], row_bytes);
    if (Direction == Use::read) std::memcpy(words, tile.data(), sizeof tile);
  }
}

void decode_tile_transfer(Decoder& decoder) {
  const bool is_load = decoder.opcode() == "ldmatrix";
  take_sync(decoder);
  decoder.require_one({"m8n8"});
  decoder.require_one({"b16"});
  const unsigned count = 1U << decoder.require_one({"x1", "x2", "x4"});
  const Address address = decoder.address(decoder.operand(is_load ? 1 : 0), decoder.take_space());
  const std::vector<Reg> regs = decoder.members(decoder.operand(is_load ? 0 : 1), type::b32, count, is_load);
  const Handler run = is_load ? run_tile_transfer<Use::read> : run_tile_transfer<Use::write>;
  Step& step = make_aligned(decoder, decoder.emit_access(run, address));
  step.mode.variant = decoder.take("trans");
  step.count = count;
  std::ranges::copy(regs, step.data.begin());
}

void decode_transpose(Decoder& decoder) {
  take_sync(decoder);
  for (const std::string_view modifier : {"m8n8", "trans", "b16"}) decoder.require_one({modifier});
  const Handler run = [](Warp& warp, const Step& step) {
    require_whole_warp(warp, step);
    Tile tile{};
    std::memcpy(tile.data(), warp.at(step.in[0]), sizeof tile);
    std::memcpy(warp.at(step.out), transposed(tile).data(), sizeof tile);
  };
  make_aligned(decoder, decoder.apply(run, type::b32, {type::b32}));
}

} // namespace

void add_matrix_opcodes(Opcodes& opcodes) {
  opcodes["mma"] = decode_matrix_multiply;
  opcodes["wmma"] = decode_wmma;
  opcodes["ldmatrix"] = opcodes["stmatrix"] = decode_tile_transfer;
  opcodes["movmatrix"] = decode_transpose;
}

} // namespace baregpu::mock::ptx
