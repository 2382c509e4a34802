// Each kernel has one bug, on the line that ends in its rule's name.
#include "portable.h"

KERNEL(read_past_the_end, u32, u32) {
  const u32 next = a[INDEX(x) + 1]; // out-of-bounds
  out[INDEX(x)] = next;
}

KERNEL(write_past_the_end, u32, u32) {
  out[INDEX(x) + 1] = n; // out-of-bounds
}

KERNEL(past_shared_memory, u32, u32) {
  SHARED volatile u32 values[128];
  values[THREAD(x) + n] = 1; // out-of-bounds
}

KERNEL(race, u32, u32) {
  SHARED u32 values[128];
  values[THREAD(x)] = 0;
  barrier();
  values[THREAD(x)] = a[INDEX(x)];
  out[INDEX(x)] = values[127 - THREAD(x)]; // shared-memory-race
}

KERNEL(race_in_one_workgroup, u32, u32) {
  SHARED volatile u32 values[128];
  values[GROUP(x) == 6 ? THREAD(x) % 64 : THREAD(x)] = INDEX(x); // shared-memory-race
}

KERNEL(unwritten_shared_memory, u32, u32) {
  SHARED u32 values[128];
  if (THREAD(x) != 70) values[THREAD(x)] = n;
  barrier();
  out[INDEX(x)] = values[127 - THREAD(x)]; // uninitialized-read
}

KERNEL(barrier_for_some_lanes, u32, u32) {
  if (THREAD(x) % 2 == 0) ON_AMD(__builtin_amdgcn_s_barrier(), barrier()); // divergent-barrier
  out[INDEX(x)] = n;
}

KERNEL(barrier_for_some_waves, u32, u32) {
  if (THREAD(x) >= 64) return;
  ON_AMD(__builtin_amdgcn_s_barrier(), barrier()); // divergent-barrier
  out[INDEX(x)] = n;
}

#ifdef __AMDGCN__
#ifdef __GFX9__
#define LOAD "global_load_dword"
#else
#define LOAD "global_load_b32"
#endif

KERNEL(no_wait, u32, u32) {
  u32 value;
  __asm__ volatile(LOAD " %0, %1, off\n v_not_b32 %0, %0" : "=&v"(value) : "v"(a + INDEX(x))); // missing-waitcnt
  out[INDEX(x)] = value;
}
#endif

KERNEL(wild_write, u32, u32) {
  ((volatile __attribute__((address_space(1))) u32*)0x123456789000)[THREAD(x)] = n; // page-fault
}
