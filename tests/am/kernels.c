typedef unsigned u32;
typedef unsigned long u64;

#define KERNEL __attribute__((device_kernel)) void

#ifdef __NVPTX__
#define GROUP __nvvm_read_ptx_sreg_ctaid_x()
#else
#define GROUP __builtin_amdgcn_workgroup_id_x()
#endif

KERNEL add(u32* data, u32 addend) { data[GROUP] += addend; }
KERNEL peek(u32* out, const u32* in) { *out = *in; }
KERNEL spin(volatile u32* flag) {
  while (*flag == 0) {
  }
}

#ifdef __AMDGCN__
#define THREAD __builtin_amdgcn_workitem_id_x()
#define SHARED __attribute__((address_space(3)))

KERNEL illegal(void) { __asm__ volatile(".long 0xbfff0000"); }

// The block's size comes from the dispatch packet in version 4, and from hidden arguments after it.
KERNEL shape(u32* out) {
  out[0] = __builtin_amdgcn_workgroup_size_x();
  out[1] = __builtin_amdgcn_workgroup_size_y();
  out[2] = __builtin_amdgcn_workgroup_size_z();
  out[3] = __builtin_amdgcn_grid_size_x();
  out[4] = __builtin_amdgcn_grid_size_y();
  out[5] = __builtin_amdgcn_grid_size_z();
}

struct Triple {
  u32 a, b, c;
};
KERNEL mixed(char small, u32* out, short medium, struct Triple triple, u64 large) {
  out[0] = small;
  out[1] = medium;
  out[2] = triple.a + 10 * triple.b + 100 * triple.c;
  out[3] = large >> 32;
}

// Data that points at data, and at code, needs relocations of every kind.
__attribute__((visibility("default"))) u32 counter = 5;
__attribute__((noinline)) static u32 twice(u32 value) { return 2 * value; }
__attribute__((noinline)) static u32 square(u32 value) { return value * value; }
u32* volatile counter_pointer = &counter;
u32 (*volatile functions[2])(u32) = {twice, square};
KERNEL relocated(u32* out, u32 which) {
  counter += 2;
  *out = functions[which](*counter_pointer);
}

KERNEL reverse(u32* data, SHARED u32* first, SHARED u32* second) {
  first[THREAD] = data[THREAD];
  second[THREAD] = 1000;
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  data[THREAD] = first[127 - THREAD] + second[THREAD];
}

#define SPILL(name, count)                                                                                             \
  KERNEL name(u32* data) {                                                                                             \
    volatile u32 table[count];                                                                                         \
    const u32 id = GROUP * 64 + THREAD;                                                                                \
    for (u32 index = 0; index < count; index += 8) table[index] = id + index;                                          \
    data[id] = table[data[id]];                                                                                        \
  }
SPILL(spill_little, 64)
SPILL(spill_much, 2048)
#endif
