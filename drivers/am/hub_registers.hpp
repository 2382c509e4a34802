#pragma once

#include "hw/amd_registers.hpp"

namespace baregpu::am {

/// Every hub has the same registers, under the prefix VM, GCVM or MMVM.
struct HubRegisters {
  struct Pair {
    const hw::amd::Register& low;
    const hw::amd::Register& high;
  };

  const hw::amd::Register& agp_base;
  const hw::amd::Register& agp_bottom;
  const hw::amd::Register& agp_top;
  const hw::amd::Register& aperture_low;
  const hw::amd::Register& aperture_high;
  const hw::amd::Register& first_range_low;
  const hw::amd::Register& second_range_low;
  const hw::amd::Register& invalidate_semaphore;

  Pair default_page;
  Pair dummy_page;
  Pair fault_page;
  Pair table_base;
  Pair table_start;
  Pair table_end;
  Pair identity_low;
  Pair identity_high;
  Pair identity_offset;

  const hw::amd::Field& enable_l1;
  const hw::amd::Field& access_mode;
  const hw::amd::Field& advanced_model;
  const hw::amd::Field& unmapped_access;
  const hw::amd::Field& aperture_memory_type;
  const hw::amd::Field& enable_l2;
  const hw::amd::Field& fragment_processing;
  const hw::amd::Field& dummy_in_host;
  const hw::amd::Field& tag_generation;
  const hw::amd::Field& pde_classification;
  const hw::amd::Field& identity_mode;
  const hw::amd::Field& identity_fragment;
  const hw::amd::Field& clear_l1;
  const hw::amd::Field& clear_l2;
  const hw::amd::Field& bank_select;
  const hw::amd::Field& big_fragment;
  const hw::amd::Field& directories_in_host;
  const hw::amd::Field& tables_in_host;
  const hw::amd::Field& enable_context;
  const hw::amd::Field& depth;
  const hw::amd::Field& block_size;
  const hw::amd::Field& retry;
  const hw::amd::Field& retry_others;
  const hw::amd::Field& migration_retry;
  const hw::amd::Field& clear_fault;
  const hw::amd::Field& crash_on_fault;
  const hw::amd::Field& crash_on_retry;
  const hw::amd::Field& fault_client;
  const hw::amd::Field& fault_is_write;
  const hw::amd::Field& invalidate_spaces;
  const hw::amd::Field& invalidated_spaces;

  const hw::amd::Field* invalidate_what[5];
  /// For each kind of fault: raise an interrupt, and send the access to the dummy page.
  const hw::amd::Field* context_fault_actions[14];
  const hw::amd::Field* hub_fault_actions[11];
};

// clang-format off
#define BAREGPU_HUB_FAULT(VM, KIND) \
  &VM##_CONTEXT0_CNTL__##KIND##_PROTECTION_FAULT_ENABLE_INTERRUPT, \
  &VM##_CONTEXT0_CNTL__##KIND##_PROTECTION_FAULT_ENABLE_DEFAULT
#define BAREGPU_HUB_DEFAULT(VM, KIND) &VM##_L2_PROTECTION_FAULT_CNTL__##KIND##_PROTECTION_FAULT_ENABLE_DEFAULT

#define BAREGPU_HUB_REGISTERS(VM, MC, STATUS) { \
  .agp_base = reg##MC##_AGP_BASE, \
  .agp_bottom = reg##MC##_AGP_BOT, \
  .agp_top = reg##MC##_AGP_TOP, \
  .aperture_low = reg##MC##_SYSTEM_APERTURE_LOW_ADDR, \
  .aperture_high = reg##MC##_SYSTEM_APERTURE_HIGH_ADDR, \
  .first_range_low = reg##VM##_INVALIDATE_ENG0_ADDR_RANGE_LO32, \
  .second_range_low = reg##VM##_INVALIDATE_ENG1_ADDR_RANGE_LO32, \
  .invalidate_semaphore = reg##VM##_INVALIDATE_ENG17_SEM, \
  .default_page = {reg##MC##_SYSTEM_APERTURE_DEFAULT_ADDR_LSB, \
                   reg##MC##_SYSTEM_APERTURE_DEFAULT_ADDR_MSB}, \
  .dummy_page = {reg##VM##_L2_PROTECTION_FAULT_DEFAULT_ADDR_LO32, \
                 reg##VM##_L2_PROTECTION_FAULT_DEFAULT_ADDR_HI32}, \
  .fault_page = {reg##VM##_L2_PROTECTION_FAULT_ADDR_LO32, \
                 reg##VM##_L2_PROTECTION_FAULT_ADDR_HI32}, \
  .table_base = {reg##VM##_CONTEXT0_PAGE_TABLE_BASE_ADDR_LO32, \
                 reg##VM##_CONTEXT0_PAGE_TABLE_BASE_ADDR_HI32}, \
  .table_start = {reg##VM##_CONTEXT0_PAGE_TABLE_START_ADDR_LO32, \
                  reg##VM##_CONTEXT0_PAGE_TABLE_START_ADDR_HI32}, \
  .table_end = {reg##VM##_CONTEXT0_PAGE_TABLE_END_ADDR_LO32, \
                reg##VM##_CONTEXT0_PAGE_TABLE_END_ADDR_HI32}, \
  .identity_low = {reg##VM##_L2_CONTEXT1_IDENTITY_APERTURE_LOW_ADDR_LO32, \
                   reg##VM##_L2_CONTEXT1_IDENTITY_APERTURE_LOW_ADDR_HI32}, \
  .identity_high = {reg##VM##_L2_CONTEXT1_IDENTITY_APERTURE_HIGH_ADDR_LO32, \
                    reg##VM##_L2_CONTEXT1_IDENTITY_APERTURE_HIGH_ADDR_HI32}, \
  .identity_offset = {reg##VM##_L2_CONTEXT_IDENTITY_PHYSICAL_OFFSET_LO32, \
                      reg##VM##_L2_CONTEXT_IDENTITY_PHYSICAL_OFFSET_HI32}, \
  .enable_l1 = MC##_MX_L1_TLB_CNTL__ENABLE_L1_TLB, \
  .access_mode = MC##_MX_L1_TLB_CNTL__SYSTEM_ACCESS_MODE, \
  .advanced_model = MC##_MX_L1_TLB_CNTL__ENABLE_ADVANCED_DRIVER_MODEL, \
  .unmapped_access = MC##_MX_L1_TLB_CNTL__SYSTEM_APERTURE_UNMAPPED_ACCESS, \
  .aperture_memory_type = MC##_MX_L1_TLB_CNTL__MTYPE, \
  .enable_l2 = VM##_L2_CNTL__ENABLE_L2_CACHE, \
  .fragment_processing = VM##_L2_CNTL__ENABLE_L2_FRAGMENT_PROCESSING, \
  .dummy_in_host = VM##_L2_CNTL__ENABLE_DEFAULT_PAGE_OUT_TO_SYSTEM_MEMORY, \
  .tag_generation = VM##_L2_CNTL__L2_PDE0_CACHE_TAG_GENERATION_MODE, \
  .pde_classification = VM##_L2_CNTL__PDE_FAULT_CLASSIFICATION, \
  .identity_mode = VM##_L2_CNTL__CONTEXT1_IDENTITY_ACCESS_MODE, \
  .identity_fragment = VM##_L2_CNTL__IDENTITY_MODE_FRAGMENT_SIZE, \
  .clear_l1 = VM##_L2_CNTL2__INVALIDATE_ALL_L1_TLBS, \
  .clear_l2 = VM##_L2_CNTL2__INVALIDATE_L2_CACHE, \
  .bank_select = VM##_L2_CNTL3__BANK_SELECT, \
  .big_fragment = VM##_L2_CNTL3__L2_CACHE_BIGK_FRAGMENT_SIZE, \
  .directories_in_host = VM##_L2_CNTL4__VMC_TAP_PDE_REQUEST_PHYSICAL, \
  .tables_in_host = VM##_L2_CNTL4__VMC_TAP_PTE_REQUEST_PHYSICAL, \
  .enable_context = VM##_CONTEXT0_CNTL__ENABLE_CONTEXT, \
  .depth = VM##_CONTEXT0_CNTL__PAGE_TABLE_DEPTH, \
  .block_size = VM##_CONTEXT0_CNTL__PAGE_TABLE_BLOCK_SIZE, \
  .retry = VM##_CONTEXT0_CNTL__RETRY_PERMISSION_OR_INVALID_PAGE_FAULT, \
  .retry_others = VM##_CONTEXT0_CNTL__RETRY_OTHER_FAULT, \
  .migration_retry = VM##_L2_PROTECTION_FAULT_CNTL2__ACTIVE_PAGE_MIGRATION_PTE_READ_RETRY, \
  .clear_fault = VM##_L2_PROTECTION_FAULT_CNTL__CLEAR_PROTECTION_FAULT_STATUS_ADDR, \
  .crash_on_fault = VM##_L2_PROTECTION_FAULT_CNTL__CRASH_ON_NO_RETRY_FAULT, \
  .crash_on_retry = VM##_L2_PROTECTION_FAULT_CNTL__CRASH_ON_RETRY_FAULT, \
  .fault_client = STATUS##__CID, \
  .fault_is_write = STATUS##__RW, \
  .invalidate_spaces = VM##_INVALIDATE_ENG17_REQ__PER_VMID_INVALIDATE_REQ, \
  .invalidated_spaces = VM##_INVALIDATE_ENG17_ACK__PER_VMID_INVALIDATE_ACK, \
  .invalidate_what = { \
    &VM##_INVALIDATE_ENG17_REQ__INVALIDATE_L2_PTES, \
    &VM##_INVALIDATE_ENG17_REQ__INVALIDATE_L2_PDE0, \
    &VM##_INVALIDATE_ENG17_REQ__INVALIDATE_L2_PDE1, \
    &VM##_INVALIDATE_ENG17_REQ__INVALIDATE_L2_PDE2, \
    &VM##_INVALIDATE_ENG17_REQ__INVALIDATE_L1_PTES, \
  }, \
  .context_fault_actions = { \
    BAREGPU_HUB_FAULT(VM, RANGE), BAREGPU_HUB_FAULT(VM, DUMMY_PAGE), BAREGPU_HUB_FAULT(VM, PDE0), \
    BAREGPU_HUB_FAULT(VM, VALID), BAREGPU_HUB_FAULT(VM, READ), BAREGPU_HUB_FAULT(VM, WRITE), \
    BAREGPU_HUB_FAULT(VM, EXECUTE), \
  }, \
  .hub_fault_actions = { \
    BAREGPU_HUB_DEFAULT(VM, RANGE), BAREGPU_HUB_DEFAULT(VM, PDE0), BAREGPU_HUB_DEFAULT(VM, PDE1), \
    BAREGPU_HUB_DEFAULT(VM, PDE2), BAREGPU_HUB_DEFAULT(VM, TRANSLATE_FURTHER), BAREGPU_HUB_DEFAULT(VM, NACK), \
    BAREGPU_HUB_DEFAULT(VM, DUMMY_PAGE), BAREGPU_HUB_DEFAULT(VM, VALID), BAREGPU_HUB_DEFAULT(VM, READ), \
    BAREGPU_HUB_DEFAULT(VM, WRITE), BAREGPU_HUB_DEFAULT(VM, EXECUTE), \
  }, \
}
// clang-format on

} // namespace baregpu::am
