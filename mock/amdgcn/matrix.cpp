#include "base/bits.hpp"
#include "base/text.hpp"
#include "mock/amdgcn/bit_tricks.hpp"
#include "mock/amdgcn/builder.hpp"
#include "mock/amdgcn/floats.hpp"
#include "mock/amdgcn/gather.hpp"

#include <algorithm>
#include <cmath>

/// WMMA and MFMA. Where elements lie is as AMD's matrix instruction calculator gives it.
///
/// Each operand is first unpacked into a sheet with one line of 64 lanes for each element of a lane. A row of B, C or D
/// is then a run of lanes in one line, whatever the chip, so that one loop multiplies for all of them.
namespace baregpu::amdgcn {
namespace {

constexpr unsigned line = 64;
constexpr unsigned most_elements = 32;

struct MatrixOperand {
  Slot rows;
  bool uniform = false; ///< A constant: every register holds the same.
  unsigned elements = 0;
  unsigned bits = 32;
  unsigned pitch = 32; ///< From one element to the next, in bits.
  unsigned first_bit = 0;
  std::optional<SmallFloat> format;
  bool is_signed = true;
  bool absolute = false;
  u8 negate = 0; ///< For even and for odd elements.

  unsigned registers() const { return ceil_div(elements * pitch, 32); }
};

struct Product {
  unsigned size = 16; ///< M and N are always equal.
  unsigned depth = 16;
  unsigned blocks = 1;
  std::array<MatrixOperand, 3> in;
  MatrixOperand out;
  bool saturates = false;
  /// RDNA3 repeats A and B in each group of 16 lanes, and each group multiplies its own copy.
  bool repeats_inputs = false;
  /// Places in the sheets: of each block's A and B by k, and of its C and D by row.
  std::array<std::vector<u16>, 2> input_places;
  std::vector<u16> output_places;
  /// A power of two for each 32 elements of a row of A, or a column of B.
  std::optional<std::array<Slot, 2>> scales;
  std::array<unsigned, 2> scale_shifts{};
  /// A sparse A holds two of every four elements, and this register says which, in two bits each from `index_shift`.
  std::optional<Slot> indices;
  unsigned index_shift = 0;
};

template <typename T> using Sheet = std::array<T, most_elements * line>;

/// Exact, without a branch: multiplying by the difference of the biases also normalises denormals.
float from_f16(u32 bits) {
  const u32 magnitude = (bits & 0x7fff) << 13;
  const float small = static_cast<float>(static_cast<i32>(bits & 0x3ff)) * 0x1p-24F;
  const u32 normal = magnitude + (magnitude >= 0x0f800000 ? 0x70000000 : 0x38000000);
  return std::bit_cast<float>((magnitude < 0x00800000 ? std::bit_cast<u32>(small) : normal) | (bits & 0x8000) << 16);
}

void copy_row(void* to, const void* from) {
#pragma GCC unroll 4
  for (unsigned group = 0; group < gather::groups; ++group)
    static_cast<gather::Eight*>(to)[group] = static_cast<const gather::Eight*>(from)[group];
}

template <typename T> void unpack_row(const MatrixOperand& operand, const u32* words, unsigned shift, T* out) {
  const auto each = [&](auto value) {
    BAREGPU_EACH_LANE
    for (unsigned lane = 0; lane < row_lanes; ++lane) out[lane] = value(lane);
  };
  const unsigned bits = operand.bits;
  if constexpr (std::is_same_v<T, double>) {
    each([&](unsigned lane) { return std::bit_cast<double>(join32(words[lane + row_lanes], words[lane])); });
  } else if constexpr (std::is_integral_v<T>) {
    const u32 mask = operand.is_signed ? ~0U : low32(low_mask(bits));
    each([&](unsigned lane) { return static_cast<i32>(sign_extend(words[lane] >> shift, bits) & mask); });
  } else if (!operand.format) {
    copy_row(out, words);
  } else if (operand.format == SmallFloat::f16) {
    each([&](unsigned lane) { return from_f16(words[lane] >> shift); });
  } else if (operand.format == SmallFloat::bf16) {
    each([&](unsigned lane) { return std::bit_cast<float>(words[lane] >> shift << 16); });
  } else {
    for (unsigned lane = 0; lane < row_lanes; ++lane)
      out[lane] = widen(*operand.format, join32(shift + bits > 32 ? words[lane + row_lanes] : 0, words[lane]) >> shift);
  }
}

template <typename T> void unpack(const Wave& wave, const MatrixOperand& operand, Sheet<T>& sheet) {
  for (unsigned element = 0; element < operand.elements; ++element) {
    const unsigned position = operand.uniform ? 0 : operand.first_bit + (element * operand.pitch);
    T* values = &sheet[element * line];
    for (unsigned half = 0; half < wave.size / row_lanes; ++half)
      unpack_row(operand, wave.at(operand.rows.row(position / 32).half(half)), position % 32,
                 values + (half * row_lanes));
    if (operand.absolute) std::transform(values, values + wave.size, values, [](T value) { return std::abs(value); });
    if (bit(operand.negate, element % 2))
      std::transform(values, values + wave.size, values, [](T value) { return -value; });
  }
}

template <typename T> void pack(Wave& wave, const Product& product, const Sheet<T>& sheet) {
  const MatrixOperand& out = product.out;
  for (unsigned element = 0; element < out.elements; ++element) {
    const unsigned position = out.first_bit + (element * out.pitch);
    for (unsigned half = 0; half < wave.size / row_lanes; ++half) {
      u32* words = wave.at(out.rows.row(position / 32).half(half));
      const T* values = &sheet[(element * line) + (half * row_lanes)];
      if (std::is_same_v<T, float> && !out.format) {
        copy_row(words, values);
        continue;
      }
      for (unsigned lane = 0; lane < row_lanes; ++lane) {
        if constexpr (std::is_same_v<T, double>) {
          words[lane] = low32(std::bit_cast<u64>(values[lane]));
          words[lane + row_lanes] = high32(std::bit_cast<u64>(values[lane]));
        } else if constexpr (std::is_integral_v<T>) {
          words[lane] = product.saturates ? std::clamp<i64>(values[lane], INT32_MIN, INT32_MAX) : values[lane];
        } else {
          const unsigned shift = position % 32;
          words[lane] = (words[lane] & ~(0xffffU << shift)) | (narrow(*out.format, values[lane]) << shift);
        }
      }
    }
  }
}

void apply_scales(const Wave& wave, const Product& product, unsigned side, Sheet<float>& sheet) {
  for (unsigned k = 0; k < product.depth; ++k) {
    for (unsigned index = 0; index < product.size; ++index) {
      const u32 word = wave.lane((*product.scales)[side], ((k / 32) * product.size) + index);
      const int exponent = static_cast<int>((word >> product.scale_shifts[side]) & 0xff);
      float& value = sheet[product.input_places[side][k] + index];
      value = exponent == 0xff ? NAN : std::ldexp(value, exponent - 127);
    }
  }
}

/// Leaves each lane's elements of A where those of B that they meet are.
template <typename T> void expand_sparse(const Wave& wave, const Product& product, Sheet<T>& sheet) {
  for (unsigned lane = 0; lane < wave.size; ++lane) {
    const u32 indices = wave.lane(*product.indices, lane) >> product.index_shift;
    for (unsigned four = product.in[0].elements / 2; four-- > 0;) {
      std::array<T, 4> dense{};
      for (unsigned element = 2 * four; element < 2 * (four + 1); ++element)
        dense[extract_bits(indices, 2 * element, 2)] += sheet[(element * line) + lane];
      for (unsigned element = 0; element < 4; ++element) sheet[(((4 * four) + element) * line) + lane] = dense[element];
    }
  }
}

template <typename T> T multiply_add(T a, T b, T c) {
  if constexpr (std::is_integral_v<T>)
    return (a * b) + c;
  else
    return std::fma(a, b, c);
}

/// The first and last products go straight from and to `out`. Compilers make plain copies in pieces narrower than the
/// vectors that read them, which stalls.
template <typename T, unsigned Size>
void multiply_row(const T* a, const u16* a_places, const T* b, const u16* b_places, unsigned depth, T* out) {
  const auto add = [&](unsigned k, const T* from, T* to) {
    const T left = a[a_places[k]];
    const T* right = b + b_places[k];
    BAREGPU_EACH_LANE
    for (unsigned column = 0; column < Size; ++column) to[column] = multiply_add(left, right[column], from[column]);
  };
  if (depth == 1) return add(0, out, out);
  std::array<T, Size> sums;
  add(0, out, sums.data());
  for (unsigned k = 1; k + 1 < depth; ++k) add(k, sums.data(), sums.data());
  add(depth - 1, sums.data(), out);
}

template <typename T, unsigned Size> void multiply(Wave& wave, const Step& step) {
  const auto& product = *static_cast<const Product*>(step.table);
  alignas(32) std::array<Sheet<T>, 3> sheets;
  for (unsigned index = 0; index < 3; ++index) unpack(wave, product.in[index], sheets[index]);
  if (product.indices) expand_sparse(wave, product, sheets[0]);
  if constexpr (std::is_same_v<T, float>)
    for (unsigned side = 0; product.scales && side < 2; ++side) apply_scales(wave, product, side, sheets[side]);

  for (unsigned row = 0; row < product.blocks * Size; ++row) {
    const unsigned place = product.output_places[row];
    const unsigned copy = product.repeats_inputs ? place % line : 0;
    const u16* a_places = &product.input_places[0][(row / Size) * product.depth];
    const u16* b_places = &product.input_places[1][(row / Size) * product.depth];
    multiply_row<T, Size>(&sheets[0][copy + (row % Size)], a_places, &sheets[1][copy], b_places, product.depth,
                          &sheets[2][place]);
  }
  pack(wave, product, sheets[2]);
}

/// What an f32 matmul spends its time in: 16x16x4. It is so short that the sheets of C and D would take longer than the
/// arithmetic, so the sums go from register to register.
void multiply_directly(Wave& wave, const Step& step) {
  constexpr unsigned size = 16;
  constexpr unsigned depth = 4;
  const auto& product = *static_cast<const Product*>(step.table);
  alignas(32) std::array<std::array<float, line>, 2> inputs;
  for (unsigned side = 0; side < 2; ++side) {
    for (std::size_t half = 0; half < line / row_lanes; ++half)
      copy_row(&inputs[side][half * row_lanes], wave.at(product.in[side].rows.half(half)));
  }
  const auto& [a, b] = inputs;
  for (unsigned row = 0; row < size; ++row) {
    const unsigned place = product.output_places[row];
    const auto words = [&](const MatrixOperand& operand) {
      return wave.at(operand.rows.row(place / line).half(place % line / row_lanes)) + (place % row_lanes);
    };
    const u32* from = words(product.in[2]);
    u32* to = words(product.out);
    BAREGPU_EACH_LANE
    for (unsigned column = 0; column < size; ++column) {
      auto sum = std::bit_cast<float>(from[column]);
#pragma GCC unroll 4
      for (unsigned k = 0; k < depth; ++k) sum = std::fma(a[(k * size) + row], b[(k * size) + column], sum);
      to[column] = std::bit_cast<u32>(sum);
    }
  }
}

bool suits_direct_product(const Instruction& instruction, const Product& product) {
  const auto is_plain = [](const MatrixOperand& in) { return !in.uniform && !in.absolute && in.negate == 0; };
  const int distance = std::abs(instruction.src[2] - instruction.dst);
  const bool overlaps_partly = distance > 0 && distance < 4;
  return instruction.name == "v_mfma_f32_16x16x4_f32" && !overlaps_partly && instruction.blgp == 0 &&
         std::ranges::all_of(product.in, is_plain);
}

template <typename T> Handler multiplier(unsigned size) {
  if (size == 4) return widest<multiply<T, 4>>();
  return size == 16 ? widest<multiply<T, 16>>() : widest<multiply<T, std::is_same_v<T, double> ? 16 : 32>>();
}

MatrixOperand operand_of_type(std::string_view type, Isa isa) {
  MatrixOperand operand{.format = small_float_named(type, isa)};
  operand.bits = operand.format ? bits_in(*operand.format) : *parse_unsigned(type.substr(type.find_first_of("3468")));
  operand.pitch = operand.bits;
  return operand;
}

u16 place(unsigned element, unsigned lane) { return (element * line) + lane; }

void lay_out_rdna3(Product& product, const Instruction& instruction, unsigned wave_size) {
  product.repeats_inputs = true;
  for (unsigned side = 0; side < 2; ++side)
    for (unsigned k = 0; k < product.depth; ++k) product.input_places[side].push_back(place(k, 0));
  const unsigned groups = wave_size / 16;
  for (unsigned row = 0; row < 16; ++row) product.output_places.push_back(place(row / groups, 16 * (row % groups)));
  product.out.pitch = 32;
  if (product.out.bits == 16 && bit(instruction.opsel, 2)) product.out.first_bit = 16;
}

void lay_out_rdna4(Product& product, unsigned wave_size) {
  const unsigned bits = product.in[0].bits;
  // Runs of this many elements go to the groups of 16 lanes in turn, starting again with the next registers.
  const bool spread = wave_size == 64 && product.depth * bits >= 128;
  const unsigned run = bits == 16 ? 4 : product.depth / (spread ? 4 : 2);
  for (unsigned k = 0; k < product.depth; ++k) {
    const unsigned groups = spread ? 4 : 2;
    unsigned group = (k / run) % groups;
    if (spread && bits != 16) group = (group >> 1) | (group & 1) << 1;
    for (auto& places : product.input_places)
      places.push_back(place(((k / (run * groups)) * run) + (k % run), 16 * group));
  }
  for (unsigned row = 0; row < 16; ++row) {
    product.output_places.push_back(wave_size == 32 ? place(row % 8, 16 * (row / 8))
                                                    : place(row % 4, (32 * ((row / 4) % 2)) + (16 * (row / 8))));
  }
}

/// BLGP makes B's lanes read from a rotated or repeated part of the wave.
unsigned patterned_lane(unsigned lane, unsigned pattern) {
  switch (pattern) {
  case 0: return lane;
  case 1: return lane % 32;
  case 2: return 32 + (lane % 32);
  case 3: return (lane + 16) % 64;
  default: return (16 * (pattern - 4)) + (lane % 16);
  }
}

void lay_out_cdna(Product& product, unsigned broadcast_size, unsigned broadcast_block, unsigned pattern) {
  const unsigned size = product.size;
  const unsigned groups = 64 / (size * product.blocks);
  const unsigned height = product.out.bits == 64 ? 1 : 4;
  const unsigned blocks_per_line = ceil_div(64, size * size / height);
  for (unsigned block = 0; block < product.blocks; ++block) {
    const unsigned mask = low_mask(broadcast_size) & (product.blocks - 1);
    for (unsigned side = 0; side < 2; ++side) {
      // No run of a lane's elements is longer than 128 bits, except in the 6-bit formats.
      const unsigned bits = product.in[side].bits;
      const unsigned run = std::min(product.depth / groups, bits == 6 ? 32 : 128 / bits);
      for (unsigned k = 0; k < product.depth; ++k) {
        const unsigned source = side == 0 ? (block & ~mask) | (broadcast_block & mask) : block;
        const unsigned lane = size * (source + (((k / run) % groups) * product.blocks));
        const unsigned element = ((k / (run * groups)) * run) + (k % run);
        product.input_places[side].push_back(place(element, side == 0 ? lane : patterned_lane(lane, pattern)));
      }
    }
    for (unsigned row = 0; row < size; ++row) {
      const unsigned element = (block * (size * size / 64)) + ((row / (height * 64 / size)) * height) + (row % height);
      const unsigned group = (block % blocks_per_line) + (((row / height) % (64 / size)) * blocks_per_line);
      product.output_places.push_back(place(element, group * size));
    }
  }
}

/// Reads the shape and types from a name such as v_mfma_f32_32x32x1_2b_f32.
Product product_named(const Instruction& instruction, Isa isa) {
  auto words = split(instruction.name, '_');
  std::erase(words, "scale");
  const auto shape = split(words[3], 'x');
  Product product{.size = static_cast<unsigned>(*parse_unsigned(shape[0])),
                  .depth = static_cast<unsigned>(*parse_unsigned(shape[2])),
                  .out = operand_of_type(words[2], isa),
                  .saturates = instruction.clamp};
  if (words[4].ends_with('b')) product.blocks = *parse_unsigned(words[4].substr(0, words[4].size() - 1));
  std::array types{words[product.blocks > 1 ? 5 : 4], words.back()};
  if (types[0] == "f8f6f4") {
    static constexpr std::array<std::string_view, 5> formats{"fp8", "bf8", "fp6", "bf6", "fp4"};
    if (std::max(instruction.cbsz, instruction.blgp) >= formats.size())
      stop(FaultKind::illegal_instruction, "the matrix format is not one of this chip's");
    types = {formats[instruction.cbsz], formats[instruction.blgp]};
  }
  for (unsigned side = 0; side < 2; ++side) product.in[side] = operand_of_type(types[side], isa);
  return product;
}

void read_modifiers(Product& product, const Instruction& instruction) {
  // MFMA on f64 takes its negations from BLGP.
  const bool wide = product.out.bits == 64;
  const u8 low = wide ? instruction.blgp : instruction.neg;
  const u8 high = wide ? instruction.blgp : instruction.abs;
  for (unsigned side = 0; side < 2; ++side) {
    if (contains(instruction.name, "_iu"))
      product.in[side].is_signed = bit(low, side);
    else
      product.in[side].negate = (bit(low, side) ? 1 : 0) | (bit(high, side) ? 2 : 0);
  }
  product.in[2].absolute = bit(instruction.abs, 2);
  product.in[2].negate = bit(low, 2) ? 3 : 0;
}

bool is_sparse(const Instruction& instruction) { return instruction.name.starts_with("v_s"); }

/// The sparse forms in which a lane's elements of A meet another lane's of B.
bool has_uneven_lanes(const Product& product, const Target& target) {
  const unsigned bits_per_lane = product.size * product.depth * product.in[1].bits / target.wave_size;
  return is_cdna(target.isa) ? bits_per_lane > 128 : bits_per_lane < 64;
}

void bind_operands(Builder& builder, Product& product, const Instruction& instruction) {
  const auto lines = [](const std::vector<u16>& places) { return (std::ranges::max(places) / line) + 1; };
  product.out.elements = lines(product.output_places);
  product.in[2] = product.out;
  const bool sparse = is_sparse(instruction);
  for (unsigned index = 0; index < 3; ++index) {
    MatrixOperand& operand = product.in[index];
    const u16 code = sparse && index == 2 ? instruction.dst : instruction.src[index];
    if (index < 2) operand.elements = lines(product.input_places[index]) / (sparse && index == 0 ? 2 : 1);
    operand.uniform = code < operand::vgpr;
    const Type small = operand.format == SmallFloat::bf16 ? Type::bf16 : Type::f16;
    operand.rows = operand.uniform
                       ? builder.source(code, operand.format ? small : (operand.bits == 64 ? Type::f64 : Type::f32))
                       : builder.vgprs(code, operand.registers(), Effect::read);
  }
  product.out.rows = builder.vgprs(instruction.dst, product.out.registers(), Effect::write);
  if (sparse) {
    const unsigned set = is_cdna(builder.isa()) ? (instruction.cbsz == 0 ? instruction.abid : 0) : instruction.opsel;
    product.indices = builder.vgprs(instruction.src[2], 1, Effect::read);
    product.index_shift = (set * 2 * product.in[0].elements) % 32;
  }
  if (instruction.scale[0] == operand::none) return;
  product.scales = {builder.source(instruction.scale[0], Type::b32), builder.source(instruction.scale[1], Type::b32)};
  for (unsigned side = 0; side < 2; ++side)
    product.scale_shifts[side] = (bit(instruction.opsel, side) ? 8 : 0) + (bit(instruction.opsel_hi, side) ? 16 : 0);
}

} // namespace

void lower_matrix(Builder& builder, const Instruction& instruction) {

  Product product = product_named(instruction, builder.isa());
  if (is_sparse(instruction) && has_uneven_lanes(product, builder.target())) unsupported();
  const bool has_patterns = !instruction.name.ends_with("f8f6f4") && product.out.bits != 64 && !is_sparse(instruction);
  if (builder.isa() == Isa::rdna3)
    lay_out_rdna3(product, instruction, builder.target().wave_size);
  else if (builder.isa() == Isa::rdna4)
    lay_out_rdna4(product, builder.target().wave_size);
  else if (!has_patterns)
    lay_out_cdna(product, 0, 0, 0);
  else
    lay_out_cdna(product, instruction.cbsz, instruction.abid, instruction.blgp);
  bind_operands(builder, product, instruction);
  read_modifiers(product, instruction);

  Handler run = product.out.bits == 64 ? multiplier<double>(product.size) : multiplier<float>(product.size);
  if (contains(instruction.name, "_i32_")) run = multiplier<i64>(product.size);
  if (suits_direct_product(instruction, product)) run = widest<multiply_directly>();
  builder.emit({.run = run, .table = builder.keep(std::move(product))});
  ++builder.block().matrix_instructions;
}

} // namespace baregpu::amdgcn
