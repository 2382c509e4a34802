#include "drivers/nv/qmd.hpp"

#include "base/bits.hpp"
#include "hw/nv/qmd.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr std::uint32_t qmd_group = 0x3f;

constexpr QmdSetting v3_settings[] = {
    {NVC6C0_QMDV03_00_QMD_MAJOR_VERSION, 3},
    {NVC6C0_QMDV03_00_SM_GLOBAL_CACHING_ENABLE, 1},
    {NVC6C0_QMDV03_00_QMD_GROUP_ID, qmd_group},
    {NVC6C0_QMDV03_00_API_VISIBLE_CALL_LIMIT, NVC6C0_QMDV03_00_API_VISIBLE_CALL_LIMIT_NO_CHECK},
    {NVC6C0_QMDV03_00_SAMPLER_INDEX, NVC6C0_QMDV03_00_SAMPLER_INDEX_VIA_HEADER_INDEX},
    {NVC6C0_QMDV03_00_CWD_MEMBAR_TYPE, NVC6C0_QMDV03_00_CWD_MEMBAR_TYPE_L1_SYSMEMBAR},
    {NVC6C0_QMDV03_00_INVALIDATE_TEXTURE_DATA_CACHE, 1},
    {NVC6C0_QMDV03_00_INVALIDATE_SHADER_DATA_CACHE, 1},
};

QmdBank v3_bank(unsigned index) {
  return {
      .valid = NVC6C0_QMDV03_00_CONSTANT_BUFFER_VALID(index),
      .invalidate = NVC6C0_QMDV03_00_CONSTANT_BUFFER_INVALIDATE(index),
      .address = {NVC6C0_QMDV03_00_CONSTANT_BUFFER_ADDR_LOWER(index),
                  NVC6C0_QMDV03_00_CONSTANT_BUFFER_ADDR_UPPER(index)},
      .size = {.low = NVC6C0_QMDV03_00_CONSTANT_BUFFER_SIZE_SHIFTED4(index), .shift = 4},
  };
}

constexpr QmdSetting v4_settings[] = {
    {NVCBC0_QMDV04_00_QMD_MAJOR_VERSION, 4},
    {NVCBC0_QMDV04_00_QMD_TYPE, NVCBC0_QMDV04_00_QMD_TYPE_GRID_CTA},
    {NVCBC0_QMDV04_00_QMD_GROUP_ID, qmd_group},
    {NVCBC0_QMDV04_00_API_VISIBLE_CALL_LIMIT, NVCBC0_QMDV04_00_API_VISIBLE_CALL_LIMIT_NO_CHECK},
    {NVCBC0_QMDV04_00_SAMPLER_INDEX, NVCBC0_QMDV04_00_SAMPLER_INDEX_VIA_HEADER_INDEX},
    {NVCBC0_QMDV04_00_CWD_MEMBAR_TYPE, NVCBC0_QMDV04_00_CWD_MEMBAR_TYPE_L1_SYSMEMBAR},
    {NVCBC0_QMDV04_00_INVALIDATE_TEXTURE_DATA_CACHE, 1},
    {NVCBC0_QMDV04_00_INVALIDATE_SHADER_DATA_CACHE, 1},
};

QmdBank v4_bank(unsigned index) {
  return {
      .valid = NVCBC0_QMDV04_00_CONSTANT_BUFFER_VALID(index),
      .invalidate = NVCBC0_QMDV04_00_CONSTANT_BUFFER_INVALIDATE(index),
      .address = {NVCBC0_QMDV04_00_CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(index),
                  NVCBC0_QMDV04_00_CONSTANT_BUFFER_ADDR_UPPER_SHIFTED6(index), 6},
      .size = {.low = NVCBC0_QMDV04_00_CONSTANT_BUFFER_SIZE_SHIFTED4(index), .shift = 4},
  };
}

constexpr QmdSetting v5_settings[] = {
    {NVCEC0_QMDV05_00_QMD_MAJOR_VERSION, 5},
    {NVCEC0_QMDV05_00_QMD_TYPE, NVCEC0_QMDV05_00_QMD_TYPE_GRID_CTA},
    {NVCEC0_QMDV05_00_QMD_GROUP_ID, qmd_group},
    {NVCEC0_QMDV05_00_API_VISIBLE_CALL_LIMIT, NVCEC0_QMDV05_00_API_VISIBLE_CALL_LIMIT_NO_CHECK},
    {NVCEC0_QMDV05_00_SAMPLER_INDEX, NVCEC0_QMDV05_00_SAMPLER_INDEX_VIA_HEADER_INDEX},
    {NVCEC0_QMDV05_00_CWD_MEMBAR_TYPE, NVCEC0_QMDV05_00_CWD_MEMBAR_TYPE_L1_SYSMEMBAR},
    {NVCEC0_QMDV05_00_INVALIDATE_TEXTURE_DATA_CACHE, 1},
    {NVCEC0_QMDV05_00_INVALIDATE_SHADER_DATA_CACHE, 1},
};

QmdBank v5_bank(unsigned index) {
  return {
      .valid = NVCEC0_QMDV05_00_CONSTANT_BUFFER_VALID(index),
      .invalidate = NVCEC0_QMDV05_00_CONSTANT_BUFFER_INVALIDATE(index),
      .address = {NVCEC0_QMDV05_00_CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(index),
                  NVCEC0_QMDV05_00_CONSTANT_BUFFER_ADDR_UPPER_SHIFTED6(index), 6},
      .size = {.low = NVCEC0_QMDV05_00_CONSTANT_BUFFER_SIZE_SHIFTED4(index), .shift = 4},
  };
}

[[gnu::always_inline]] inline void place_bits(hcq::Encoding& out, std::uint32_t qmd, hw::Bits field, hcq::Value value,
                                              unsigned from) {
  const hcq::Placement placement{.from = static_cast<std::uint8_t>(from),
                                 .width = static_cast<std::uint8_t>(field.width),
                                 .to = static_cast<std::uint8_t>(field.within_word().shift)};
  out.set_data_bits(qmd + (4 * field.word()), value, placement);
}

} // namespace

constinit const QmdLayout qmd_v3 = {
    .size = 256,
    .settings = v3_settings,
    .sass_version = NVC6C0_QMDV03_00_SASS_VERSION,
    .program = {NVC6C0_QMDV03_00_PROGRAM_ADDRESS_LOWER, NVC6C0_QMDV03_00_PROGRAM_ADDRESS_UPPER},
    .prefetch_address = {NVC6C0_QMDV03_00_PROGRAM_PREFETCH_ADDR_LOWER_SHIFTED,
                         NVC6C0_QMDV03_00_PROGRAM_PREFETCH_ADDR_UPPER_SHIFTED, 8},
    .prefetch_size = NVC6C0_QMDV03_00_PROGRAM_PREFETCH_SIZE,
    .register_count = NVC6C0_QMDV03_00_REGISTER_COUNT_V,
    .barrier_count = NVC6C0_QMDV03_00_BARRIER_COUNT,
    .local_size = {NVC6C0_QMDV03_00_SHADER_LOCAL_MEMORY_HIGH_SIZE},
    .shared_size = {NVC6C0_QMDV03_00_SHARED_MEMORY_SIZE},
    .min_shared_configuration = NVC6C0_QMDV03_00_MIN_SM_CONFIG_SHARED_MEM_SIZE,
    .target_shared_configuration = NVC6C0_QMDV03_00_TARGET_SM_CONFIG_SHARED_MEM_SIZE,
    .max_shared_configuration = NVC6C0_QMDV03_00_MAX_SM_CONFIG_SHARED_MEM_SIZE,
    .grid = {{{NVC6C0_QMDV03_00_CTA_RASTER_WIDTH},
              {NVC6C0_QMDV03_00_CTA_RASTER_HEIGHT},
              {NVC6C0_QMDV03_00_CTA_RASTER_DEPTH}}},
    .block = {NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION0, NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION1,
              NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION2},
    .bank = v3_bank,
};

constinit const QmdLayout qmd_v4 = {
    .size = 384,
    .settings = v4_settings,
    .sass_version = NVCBC0_QMDV04_00_SASS_VERSION,
    .program = {NVCBC0_QMDV04_00_PROGRAM_ADDRESS_LOWER, NVCBC0_QMDV04_00_PROGRAM_ADDRESS_UPPER},
    .prefetch_address = {NVCBC0_QMDV04_00_PROGRAM_PREFETCH_ADDR_LOWER_SHIFTED,
                         NVCBC0_QMDV04_00_PROGRAM_PREFETCH_ADDR_UPPER_SHIFTED, 8},
    .prefetch_size = NVCBC0_QMDV04_00_PROGRAM_PREFETCH_SIZE,
    .register_count = NVCBC0_QMDV04_00_REGISTER_COUNT,
    .barrier_count = NVCBC0_QMDV04_00_BARRIER_COUNT,
    .local_size = {NVCBC0_QMDV04_00_SHADER_LOCAL_MEMORY_HIGH_SIZE},
    .shared_size = {NVCBC0_QMDV04_00_SHARED_MEMORY_SIZE},
    .min_shared_configuration = NVCBC0_QMDV04_00_MIN_SM_CONFIG_SHARED_MEM_SIZE,
    .target_shared_configuration = NVCBC0_QMDV04_00_TARGET_SM_CONFIG_SHARED_MEM_SIZE,
    .max_shared_configuration = NVCBC0_QMDV04_00_MAX_SM_CONFIG_SHARED_MEM_SIZE,
    .grid = {{{NVCBC0_QMDV04_00_GRID_WIDTH}, {NVCBC0_QMDV04_00_GRID_HEIGHT}, {NVCBC0_QMDV04_00_GRID_DEPTH}}},
    .block = {NVCBC0_QMDV04_00_CTA_THREAD_DIMENSION0, NVCBC0_QMDV04_00_CTA_THREAD_DIMENSION1,
              NVCBC0_QMDV04_00_CTA_THREAD_DIMENSION2},
    .bank = v4_bank,
};

constinit const QmdLayout qmd_v5 = {
    .size = 384,
    .settings = v5_settings,
    .sass_version = NVCEC0_QMDV05_00_SASS_VERSION,
    .program = {NVCEC0_QMDV05_00_PROGRAM_ADDRESS_LOWER_SHIFTED4, NVCEC0_QMDV05_00_PROGRAM_ADDRESS_UPPER_SHIFTED4, 4},
    .prefetch_address = {NVCEC0_QMDV05_00_PROGRAM_PREFETCH_ADDR_LOWER_SHIFTED,
                         NVCEC0_QMDV05_00_PROGRAM_PREFETCH_ADDR_UPPER_SHIFTED, 8},
    .prefetch_size = NVCEC0_QMDV05_00_PROGRAM_PREFETCH_SIZE,
    .register_count = NVCEC0_QMDV05_00_REGISTER_COUNT,
    .barrier_count = NVCEC0_QMDV05_00_BARRIER_COUNT,
    .local_size = {.low = NVCEC0_QMDV05_00_SHADER_LOCAL_MEMORY_HIGH_SIZE_SHIFTED4, .shift = 4},
    .shared_size = {.low = NVCEC0_QMDV05_00_SHARED_MEMORY_SIZE_SHIFTED7, .shift = 7},
    .min_shared_configuration = NVCEC0_QMDV05_00_MIN_SM_CONFIG_SHARED_MEM_SIZE,
    .target_shared_configuration = NVCEC0_QMDV05_00_TARGET_SM_CONFIG_SHARED_MEM_SIZE,
    .max_shared_configuration = NVCEC0_QMDV05_00_MAX_SM_CONFIG_SHARED_MEM_SIZE,
    .grid = {{{NVCEC0_QMDV05_00_GRID_WIDTH}, {NVCEC0_QMDV05_00_GRID_HEIGHT}, {NVCEC0_QMDV05_00_GRID_DEPTH}}},
    .block = {NVCEC0_QMDV05_00_CTA_THREAD_DIMENSION0, NVCEC0_QMDV05_00_CTA_THREAD_DIMENSION1,
              NVCEC0_QMDV05_00_CTA_THREAD_DIMENSION2},
    .bank = v5_bank,
};

void QmdField::write(MutableBytes qmd, std::uint64_t value) const {
  const std::uint64_t stored = ceil_div(value, std::uint64_t{1} << shift);
  if (high.width == 0) return low.write(qmd, stored);
  low.write(qmd, stored & low.max());
  high.write(qmd, stored >> low.width);
}

void QmdField::place(hcq::Encoding& out, std::uint32_t qmd, hcq::Value value) const {
  place_bits(out, qmd, low, value, shift);
  if (high.width != 0) place_bits(out, qmd, high, value, shift + low.width);
}

} // namespace baregpu::nv
