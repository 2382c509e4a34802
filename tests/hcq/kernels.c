// The conformance suite's kernels, in one source for every kind of device. Every parameter is 64 bits wide.
typedef unsigned u32;
typedef unsigned long u64;

#if defined(__AMDGCN__)
#define ENTRY __attribute__((device_kernel))
#define GROUP_X __builtin_amdgcn_workgroup_id_x()
#define GROUP_Y __builtin_amdgcn_workgroup_id_y()
#define GROUP_Z __builtin_amdgcn_workgroup_id_z()
#elif defined(__NVPTX__)
#define ENTRY __attribute__((device_kernel))
#define GROUP_X __nvvm_read_ptx_sreg_ctaid_x()
#define GROUP_Y __nvvm_read_ptx_sreg_ctaid_y()
#define GROUP_Z __nvvm_read_ptx_sreg_ctaid_z()
#endif

#ifdef ENTRY
#define KERNEL(name)                                                                                                   \
  ENTRY void name(u64 a, u64 b, u64 c) { name##_body(a, b, c, GROUP_X, GROUP_Y, GROUP_Z); }
#else
#define KERNEL(name)                                                                                                   \
  void name(const u64* words, u32 x, u32 y, u32 z, void* shared) { name##_body(words[0], words[1], words[2], x, y, z); }
#endif

// out[x] = in[x] * 3 + addend, so that the order of a chain shows in its result. Tests expect it on line 27.
static void step_body(u64 out, u64 in, u64 addend, u32 x, u32 y, u32 z) {
  ((u32*)out)[x] = ((u32*)in)[x] * 3 + (u32)addend;
}
KERNEL(step)

static void coordinates_body(u64 out, u64 width, u64 height, u32 x, u32 y, u32 z) {
  ((u32*)out)[(z * height + y) * width + x] = 1 + x + 100 * y + 10000 * z;
}
KERNEL(coordinates)

// Needs constant data beside the code, and a private array that cannot live in registers.
static const u32 primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
static void lookup_body(u64 out, u64 count, u64 pick, u32 x, u32 y, u32 z) {
  volatile u32 table[300];
  for (u32 index = 0; index < count; ++index) table[index] = primes[(index + x) % 8] * index;
  ((u32*)out)[x] = table[pick];
}
KERNEL(lookup)

static void spin_body(u64 flag, u64 b, u64 c, u32 x, u32 y, u32 z) {
  while (*(volatile u32*)flag == 0) {
  }
}
KERNEL(spin)
