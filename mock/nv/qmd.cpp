#include "mock/nv/qmd.hpp"

#include "base/bits.hpp"
#include "hw/nv/qmd.hpp"

namespace baregpu::mock::nv {
namespace {

using hw::Bits;

struct BankFields {
  Bits valid, upper, lower, size, invalidate;
};

struct ReleaseFields {
  Bits enable, structure, is_64_bit, reduces, upper, lower, value_upper, value_lower;
};

struct DependentFields {
  Bits enable, action, pointer;
};

struct Format {
  std::uint32_t version;
  std::uint32_t size;
  Bits major_version, type;
  std::uint32_t grid_type;
  Bits program_upper, program_lower;
  unsigned program_shift;
  Bits grid[3], block[3];
  Bits registers, barriers, shared;
  unsigned shared_shift;
  Bits shared_configurations[3]; ///< The least, the target and the greatest.
  Bits local_low, local_high;
  unsigned local_shift;
  Bits invalidate_instructions, invalidate_constants, invalidate_data;
  BankFields (*bank)(std::uint32_t);
  unsigned bank_shift;
  ReleaseFields releases[2];
  DependentFields dependents[2];
};

constexpr Format version_3{
    .version = 3,
    .size = 256,
    .major_version = NVC6C0_QMDV03_00_QMD_MAJOR_VERSION,
    .type = NVC6C0_QMDV03_00_IS_QUEUE,
    .grid_type = 0,
    .program_upper = NVC6C0_QMDV03_00_PROGRAM_ADDRESS_UPPER,
    .program_lower = NVC6C0_QMDV03_00_PROGRAM_ADDRESS_LOWER,
    .program_shift = 0,
    .grid = {NVC6C0_QMDV03_00_CTA_RASTER_WIDTH, NVC6C0_QMDV03_00_CTA_RASTER_HEIGHT, NVC6C0_QMDV03_00_CTA_RASTER_DEPTH},
    .block = {NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION0, NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION1,
              NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION2},
    .registers = NVC6C0_QMDV03_00_REGISTER_COUNT_V,
    .barriers = NVC6C0_QMDV03_00_BARRIER_COUNT,
    .shared = NVC6C0_QMDV03_00_SHARED_MEMORY_SIZE,
    .shared_shift = 0,
    .shared_configurations = {NVC6C0_QMDV03_00_MIN_SM_CONFIG_SHARED_MEM_SIZE,
                              NVC6C0_QMDV03_00_TARGET_SM_CONFIG_SHARED_MEM_SIZE,
                              NVC6C0_QMDV03_00_MAX_SM_CONFIG_SHARED_MEM_SIZE},
    .local_low = NVC6C0_QMDV03_00_SHADER_LOCAL_MEMORY_LOW_SIZE,
    .local_high = NVC6C0_QMDV03_00_SHADER_LOCAL_MEMORY_HIGH_SIZE,
    .local_shift = 0,
    .invalidate_instructions = NVC6C0_QMDV03_00_INVALIDATE_INSTRUCTION_CACHE,
    .invalidate_constants = NVC6C0_QMDV03_00_INVALIDATE_SHADER_CONSTANT_CACHE,
    .invalidate_data = NVC6C0_QMDV03_00_INVALIDATE_SHADER_DATA_CACHE,
    .bank = [](std::uint32_t index) -> BankFields {
      return {NVC6C0_QMDV03_00_CONSTANT_BUFFER_VALID(index), NVC6C0_QMDV03_00_CONSTANT_BUFFER_ADDR_UPPER(index),
              NVC6C0_QMDV03_00_CONSTANT_BUFFER_ADDR_LOWER(index), NVC6C0_QMDV03_00_CONSTANT_BUFFER_SIZE_SHIFTED4(index),
              NVC6C0_QMDV03_00_CONSTANT_BUFFER_INVALIDATE(index)};
    },
    .bank_shift = 0,
    .releases = {{NVC6C0_QMDV03_00_RELEASE0_ENABLE, NVC6C0_QMDV03_00_RELEASE0_STRUCTURE_SIZE,
                  NVC6C0_QMDV03_00_RELEASE0_PAYLOAD64B, NVC6C0_QMDV03_00_RELEASE0_REDUCTION_ENABLE,
                  NVC6C0_QMDV03_00_RELEASE0_ADDRESS_UPPER, NVC6C0_QMDV03_00_RELEASE0_ADDRESS_LOWER,
                  NVC6C0_QMDV03_00_RELEASE0_PAYLOAD_UPPER, NVC6C0_QMDV03_00_RELEASE0_PAYLOAD_LOWER},
                 {NVC6C0_QMDV03_00_RELEASE1_ENABLE, NVC6C0_QMDV03_00_RELEASE1_STRUCTURE_SIZE,
                  NVC6C0_QMDV03_00_RELEASE1_PAYLOAD64B, NVC6C0_QMDV03_00_RELEASE1_REDUCTION_ENABLE,
                  NVC6C0_QMDV03_00_RELEASE1_ADDRESS_UPPER, NVC6C0_QMDV03_00_RELEASE1_ADDRESS_LOWER,
                  NVC6C0_QMDV03_00_RELEASE1_PAYLOAD_UPPER, NVC6C0_QMDV03_00_RELEASE1_PAYLOAD_LOWER}},
    .dependents = {{NVC6C0_QMDV03_00_DEPENDENT_QMD0_ENABLE, NVC6C0_QMDV03_00_DEPENDENT_QMD0_ACTION,
                    NVC6C0_QMDV03_00_DEPENDENT_QMD0_POINTER}},
};

constexpr Format version_4{
    .version = 4,
    .size = 384,
    .major_version = NVCBC0_QMDV04_00_QMD_MAJOR_VERSION,
    .type = NVCBC0_QMDV04_00_QMD_TYPE,
    .grid_type = NVCBC0_QMDV04_00_QMD_TYPE_GRID_CTA,
    .program_upper = NVCBC0_QMDV04_00_PROGRAM_ADDRESS_UPPER,
    .program_lower = NVCBC0_QMDV04_00_PROGRAM_ADDRESS_LOWER,
    .program_shift = 0,
    .grid = {NVCBC0_QMDV04_00_GRID_WIDTH, NVCBC0_QMDV04_00_GRID_HEIGHT, NVCBC0_QMDV04_00_GRID_DEPTH},
    .block = {NVCBC0_QMDV04_00_CTA_THREAD_DIMENSION0, NVCBC0_QMDV04_00_CTA_THREAD_DIMENSION1,
              NVCBC0_QMDV04_00_CTA_THREAD_DIMENSION2},
    .registers = NVCBC0_QMDV04_00_REGISTER_COUNT,
    .barriers = NVCBC0_QMDV04_00_BARRIER_COUNT,
    .shared = NVCBC0_QMDV04_00_SHARED_MEMORY_SIZE,
    .shared_shift = 0,
    .shared_configurations = {NVCBC0_QMDV04_00_MIN_SM_CONFIG_SHARED_MEM_SIZE,
                              NVCBC0_QMDV04_00_TARGET_SM_CONFIG_SHARED_MEM_SIZE,
                              NVCBC0_QMDV04_00_MAX_SM_CONFIG_SHARED_MEM_SIZE},
    .local_low = NVCBC0_QMDV04_00_SHADER_LOCAL_MEMORY_LOW_SIZE,
    .local_high = NVCBC0_QMDV04_00_SHADER_LOCAL_MEMORY_HIGH_SIZE,
    .local_shift = 0,
    .invalidate_instructions = NVCBC0_QMDV04_00_INVALIDATE_INSTRUCTION_CACHE,
    .invalidate_constants = NVCBC0_QMDV04_00_INVALIDATE_SHADER_CONSTANT_CACHE,
    .invalidate_data = NVCBC0_QMDV04_00_INVALIDATE_SHADER_DATA_CACHE,
    .bank = [](std::uint32_t index) -> BankFields {
      return {
          NVCBC0_QMDV04_00_CONSTANT_BUFFER_VALID(index), NVCBC0_QMDV04_00_CONSTANT_BUFFER_ADDR_UPPER_SHIFTED6(index),
          NVCBC0_QMDV04_00_CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(index),
          NVCBC0_QMDV04_00_CONSTANT_BUFFER_SIZE_SHIFTED4(index), NVCBC0_QMDV04_00_CONSTANT_BUFFER_INVALIDATE(index)};
    },
    .bank_shift = 6,
    .releases = {{NVCBC0_QMDV04_00_RELEASE_ENABLE(0), NVCBC0_QMDV04_00_RELEASE_STRUCTURE_SIZE(0),
                  NVCBC0_QMDV04_00_RELEASE_PAYLOAD64B(0), NVCBC0_QMDV04_00_RELEASE_REDUCTION_ENABLE(0),
                  NVCBC0_QMDV04_00_RELEASE_SEMAPHORE0_ADDR_UPPER, NVCBC0_QMDV04_00_RELEASE_SEMAPHORE0_ADDR_LOWER,
                  NVCBC0_QMDV04_00_RELEASE_SEMAPHORE0_PAYLOAD_UPPER, NVCBC0_QMDV04_00_RELEASE_SEMAPHORE0_PAYLOAD_LOWER},
                 {NVCBC0_QMDV04_00_RELEASE_ENABLE(1), NVCBC0_QMDV04_00_RELEASE_STRUCTURE_SIZE(1),
                  NVCBC0_QMDV04_00_RELEASE_PAYLOAD64B(1), NVCBC0_QMDV04_00_RELEASE_REDUCTION_ENABLE(1),
                  NVCBC0_QMDV04_00_RELEASE_SEMAPHORE1_ADDR_UPPER, NVCBC0_QMDV04_00_RELEASE_SEMAPHORE1_ADDR_LOWER,
                  NVCBC0_QMDV04_00_RELEASE_SEMAPHORE1_PAYLOAD_UPPER,
                  NVCBC0_QMDV04_00_RELEASE_SEMAPHORE1_PAYLOAD_LOWER}},
    .dependents = {{NVCBC0_QMDV04_00_DEPENDENT_QMD_ENABLE(0), NVCBC0_QMDV04_00_DEPENDENT_QMD_ACTION(0),
                    NVCBC0_QMDV04_00_DEPENDENT_QMD0_POINTER},
                   {NVCBC0_QMDV04_00_DEPENDENT_QMD_ENABLE(1), NVCBC0_QMDV04_00_DEPENDENT_QMD_ACTION(1),
                    NVCBC0_QMDV04_00_DEPENDENT_QMD1_POINTER}},
};

constexpr Format version_5{
    .version = 5,
    .size = 384,
    .major_version = NVCEC0_QMDV05_00_QMD_MAJOR_VERSION,
    .type = NVCEC0_QMDV05_00_QMD_TYPE,
    .grid_type = NVCEC0_QMDV05_00_QMD_TYPE_GRID_CTA,
    .program_upper = NVCEC0_QMDV05_00_PROGRAM_ADDRESS_UPPER_SHIFTED4,
    .program_lower = NVCEC0_QMDV05_00_PROGRAM_ADDRESS_LOWER_SHIFTED4,
    .program_shift = 4,
    .grid = {NVCEC0_QMDV05_00_GRID_WIDTH, NVCEC0_QMDV05_00_GRID_HEIGHT, NVCEC0_QMDV05_00_GRID_DEPTH},
    .block = {NVCEC0_QMDV05_00_CTA_THREAD_DIMENSION0, NVCEC0_QMDV05_00_CTA_THREAD_DIMENSION1,
              NVCEC0_QMDV05_00_CTA_THREAD_DIMENSION2},
    .registers = NVCEC0_QMDV05_00_REGISTER_COUNT,
    .barriers = NVCEC0_QMDV05_00_BARRIER_COUNT,
    .shared = NVCEC0_QMDV05_00_SHARED_MEMORY_SIZE_SHIFTED7,
    .shared_shift = 7,
    .shared_configurations = {NVCEC0_QMDV05_00_MIN_SM_CONFIG_SHARED_MEM_SIZE,
                              NVCEC0_QMDV05_00_TARGET_SM_CONFIG_SHARED_MEM_SIZE,
                              NVCEC0_QMDV05_00_MAX_SM_CONFIG_SHARED_MEM_SIZE},
    .local_low = NVCEC0_QMDV05_00_SHADER_LOCAL_MEMORY_LOW_SIZE_SHIFTED4,
    .local_high = NVCEC0_QMDV05_00_SHADER_LOCAL_MEMORY_HIGH_SIZE_SHIFTED4,
    .local_shift = 4,
    .invalidate_instructions = NVCEC0_QMDV05_00_INVALIDATE_INSTRUCTION_CACHE,
    .invalidate_constants = NVCEC0_QMDV05_00_INVALIDATE_SHADER_CONSTANT_CACHE,
    .invalidate_data = NVCEC0_QMDV05_00_INVALIDATE_SHADER_DATA_CACHE,
    .bank = [](std::uint32_t index) -> BankFields {
      return {
          NVCEC0_QMDV05_00_CONSTANT_BUFFER_VALID(index), NVCEC0_QMDV05_00_CONSTANT_BUFFER_ADDR_UPPER_SHIFTED6(index),
          NVCEC0_QMDV05_00_CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(index),
          NVCEC0_QMDV05_00_CONSTANT_BUFFER_SIZE_SHIFTED4(index), NVCEC0_QMDV05_00_CONSTANT_BUFFER_INVALIDATE(index)};
    },
    .bank_shift = 6,
    .releases = {{NVCEC0_QMDV05_00_RELEASE_ENABLE(0), NVCEC0_QMDV05_00_RELEASE_STRUCTURE_SIZE(0),
                  NVCEC0_QMDV05_00_RELEASE_PAYLOAD64B(0), NVCEC0_QMDV05_00_RELEASE_REDUCTION_ENABLE(0),
                  NVCEC0_QMDV05_00_RELEASE_SEMAPHORE0_ADDR_UPPER, NVCEC0_QMDV05_00_RELEASE_SEMAPHORE0_ADDR_LOWER,
                  NVCEC0_QMDV05_00_RELEASE_SEMAPHORE0_PAYLOAD_UPPER, NVCEC0_QMDV05_00_RELEASE_SEMAPHORE0_PAYLOAD_LOWER},
                 {NVCEC0_QMDV05_00_RELEASE_ENABLE(1), NVCEC0_QMDV05_00_RELEASE_STRUCTURE_SIZE(1),
                  NVCEC0_QMDV05_00_RELEASE_PAYLOAD64B(1), NVCEC0_QMDV05_00_RELEASE_REDUCTION_ENABLE(1),
                  NVCEC0_QMDV05_00_RELEASE_SEMAPHORE1_ADDR_UPPER, NVCEC0_QMDV05_00_RELEASE_SEMAPHORE1_ADDR_LOWER,
                  NVCEC0_QMDV05_00_RELEASE_SEMAPHORE1_PAYLOAD_UPPER,
                  NVCEC0_QMDV05_00_RELEASE_SEMAPHORE1_PAYLOAD_LOWER}},
    .dependents = {{NVCEC0_QMDV05_00_DEPENDENT_QMD0_ENABLE, NVCEC0_QMDV05_00_DEPENDENT_QMD0_ACTION,
                    NVCEC0_QMDV05_00_DEPENDENT_QMD0_POINTER},
                   {NVCEC0_QMDV05_00_DEPENDENT_QMD1_ENABLE, NVCEC0_QMDV05_00_DEPENDENT_QMD1_ACTION,
                    NVCEC0_QMDV05_00_DEPENDENT_QMD1_POINTER}},
};

const Format& format_of(Generation generation) {
  if (generation == Generation::blackwell) return version_5;
  return generation == Generation::hopper ? version_4 : version_3;
}

std::uint64_t read_pair(ByteView bytes, Bits upper, Bits lower) {
  return (upper.read(bytes) << 32) | lower.read(bytes);
}

void check_shape(const Qmd& qmd) {
  const auto [x, y, z] = qmd.block;
  const std::uint64_t threads = std::uint64_t{x} * y * z;
  if (threads == 0 || threads > 1024 || z > 64) refuse("qmd-shape", "no block can be {} x {} x {}", x, y, z);
  if (qmd.grid[0] > INT32_MAX) refuse("qmd-shape", "no grid can be {} blocks wide", qmd.grid[0]);
  // Registers go to warps in units of 256, and warps to an SM's four quarters.
  if (align_up(ceil_div(threads, 32), 4) * align_up(32 * qmd.registers, 256) > 64_KiB) {
    refuse("qmd-registers", "{} threads of {} registers do not fit in an SM", threads, qmd.registers);
  }
}

void check_shared_memory(const Qmd& qmd, const Format& format, ByteView bytes, const Model& model) {
  // An SM's share of its L1 is given in units of 4 KiB, plus one.
  const auto size_of = [&](int index) {
    return (static_cast<std::int64_t>(format.shared_configurations[index].read(bytes)) - 1) * 4096;
  };
  const std::int64_t most = std::min<std::int64_t>(size_of(2), model.shared_kib_per_sm * 1024);
  if (size_of(0) < 0 || size_of(0) > size_of(1) || size_of(1) > most || qmd.shared_size > most) {
    refuse("qmd-shared-memory", "{} bytes of shared memory do not suit SMs set to {}, {} or {}", qmd.shared_size,
           size_of(0), size_of(1), size_of(2));
  }
}

void read_completion(Qmd& qmd, const Format& format, ByteView bytes) {
  for (const ReleaseFields& fields : format.releases) {
    if (fields.enable.read(bytes) == 0) continue;
    if (fields.reduces.read(bytes) != 0) refuse("qmd-unmodelled", "the mock has no releases that reduce");
    const std::uint64_t structure = fields.structure.read(bytes);
    const bool is_64_bit = fields.is_64_bit.read(bytes) != 0;
    const std::uint64_t value = read_pair(bytes, fields.value_upper, fields.value_lower);
    qmd.releases.push_back(
        {.address = read_pair(bytes, fields.upper, fields.lower),
         .value = is_64_bit ? value : low32(value),
         .is_64_bit = structure != NVC6C0_QMDV03_00_RELEASE0_STRUCTURE_SIZE_SEMAPHORE_ONE_WORD,
         .has_timestamp = structure == NVC6C0_QMDV03_00_RELEASE0_STRUCTURE_SIZE_SEMAPHORE_FOUR_WORDS});
  }
  for (const DependentFields& fields : format.dependents) {
    if (fields.enable.width == 0 || fields.enable.read(bytes) == 0) continue;
    const std::uint64_t action = fields.action.read(bytes);
    if (action != NVC6C0_QMDV03_00_DEPENDENT_QMD0_ACTION_QMD_SCHEDULE &&
        action != NVC6C0_QMDV03_00_DEPENDENT_QMD0_ACTION_QMD_INVALIDATE_COPY_SCHEDULE) {
      refuse("qmd-unmodelled", "the mock has no action {} for a dependent QMD", action);
    }
    qmd.dependents.push_back(fields.pointer.read(bytes) << 8);
  }
}

} // namespace

Qmd read_qmd(VirtualMemory& memory, std::uint64_t address, const Model& model) {
  const Format& format = format_of(model.generation);
  const Bytes storage = memory.read(address, format.size);
  const ByteView bytes = storage;
  if (format.major_version.read(bytes) != format.version || format.type.read(bytes) != format.grid_type) {
    refuse("qmd-version", "the QMD at {:#x} is not a grid of version {}", address, format.version);
  }
  const auto word = [&](Bits field, unsigned shift = 0) { return low32(field.read(bytes) << shift); };
  Qmd qmd{.program = read_pair(bytes, format.program_upper, format.program_lower) << format.program_shift,
          .grid = {word(format.grid[0]), word(format.grid[1]), word(format.grid[2])},
          .block = {word(format.block[0]), word(format.block[1]), word(format.block[2])},
          .registers = word(format.registers),
          .barriers = word(format.barriers),
          .shared_size = word(format.shared, format.shared_shift),
          .local_size = word(format.local_low, format.local_shift) + word(format.local_high, format.local_shift),
          .stack_size = word(format.local_high, format.local_shift),
          .invalidates_instructions = word(format.invalidate_instructions) != 0,
          .invalidates_constants = word(format.invalidate_constants) != 0,
          .invalidates_data = word(format.invalidate_data) != 0};
  for (std::uint32_t index = 0; index < qmd.banks.size(); ++index) {
    const BankFields fields = format.bank(index);
    if (word(fields.valid) == 0) continue;
    const std::uint64_t start = read_pair(bytes, fields.upper, fields.lower) << format.bank_shift;
    if (start % 64 != 0)
      refuse("qmd-constant-bank", "constant bank {} lies at {:#x}, which is not aligned", index, start);
    qmd.banks[index] = {start, word(fields.size, 4), word(fields.invalidate) != 0};
  }
  check_shape(qmd);
  check_shared_memory(qmd, format, bytes, model);
  read_completion(qmd, format, bytes);
  return qmd;
}

} // namespace baregpu::mock::nv
