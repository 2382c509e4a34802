// Lets one kernel source build for AMD and NVIDIA GPUs and for the host, where each thread of a workgroup is a
// coroutine.
#pragma once

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long i64;
typedef unsigned long u64;
typedef _Float16 f16;
typedef __bf16 bf16;
typedef float f32;
typedef double f64;
#define VECTOR(type, size) type __attribute__((ext_vector_type(size)))

#ifdef __AMDGCN__

#define KERNEL(name, In, Out)                                                                                          \
  __attribute__((amdgpu_kernel)) void name(const In* restrict a, const In* restrict b, Out* out, u32 n)
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define THREAD(axis) __builtin_amdgcn_workitem_id_##axis()
#define GROUP(axis) __builtin_amdgcn_workgroup_id_##axis()
#define BLOCK(axis) __builtin_amdgcn_workgroup_size_##axis()

static inline __attribute__((always_inline)) void barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The value of another of the 32 threads around this one.
static inline __attribute__((always_inline)) u32 shuffle(u32 value, u32 lane) {
  return __builtin_amdgcn_ds_bpermute(4 * ((THREAD(x) & 32) | (lane & 31)), value);
}
#define ON_AMD(amd, other) (amd)

#elif defined(__NVPTX__)

#define KERNEL(name, In, Out)                                                                                          \
  __attribute__((nvptx_kernel)) void name(const In* restrict a, const In* restrict b, Out* out, u32 n)
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define THREAD(axis) (u32) __nvvm_read_ptx_sreg_tid_##axis()
#define GROUP(axis) (u32) __nvvm_read_ptx_sreg_ctaid_##axis()
#define BLOCK(axis) (u32) __nvvm_read_ptx_sreg_ntid_##axis()
#define barrier() __syncthreads()
#define shuffle(value, lane) (u32) __nvvm_shfl_sync_idx_i32(-1, value, lane, 31)
#define ON_AMD(amd, other) (other)

// LLVM has these only in NVIDIA's own library.
#define __builtin_expf(x) __nvvm_ex2_approx_f((x) * 1.44269504f)
#define __builtin_logf(x) (__nvvm_lg2_approx_f(x) * 0.69314718f)
#define __builtin_log10f(x) (__nvvm_lg2_approx_f(x) * 0.30103f)
#define __builtin_sinf __nvvm_sin_approx_f
#define __builtin_cosf __nvvm_cos_approx_f

#else

#include <stdlib.h>
#include <ucontext.h>

#define KERNEL(name, In, Out) void name(const In* restrict a, const In* restrict b, Out* out, u32 n)
#define SHARED static
#define THREAD(axis) thread.axis
#define GROUP(axis) group.axis
#define BLOCK(axis) block.axis
#define ON_AMD(amd, other) (other)

static struct Position {
  u32 x, y, z;
} thread, group, block;
static ucontext_t scheduler, *current;
static int at_barrier;

static void barrier(void) {
  at_barrier = 1;
  swapcontext(current, &scheduler);
}

static inline u32 shuffle(u32 value, u32 lane) {
  static u32 values[1024];
  values[thread.x] = value;
  barrier();
  value = values[(thread.x & ~31) | (lane & 31)];
  barrier();
  return value;
}

static struct Position position(u32 index, struct Position size) {
  return (struct Position){index % size.x, index / size.x % size.y, index / size.x / size.y};
}

void run_grid(void (*kernel)(void), const struct Position* sizes, void* a, void* b, void* out, u32 n) {
  enum { stack_size = 1 << 16 };
  block = sizes[1];
  const u32 threads = block.x * block.y * block.z;
  ucontext_t* contexts = calloc(threads, sizeof(ucontext_t));
  char* stacks = malloc((u64)threads * stack_size);
  for (u32 index = 0; index < sizes->x * sizes->y * sizes->z; ++index) {
    group = position(index, sizes[0]);
    for (u32 each = 0; each < threads; ++each) {
      getcontext(&contexts[each]);
      contexts[each].uc_stack = (stack_t){.ss_sp = stacks + (u64)each * stack_size, .ss_size = stack_size};
      contexts[each].uc_link = &scheduler;
      makecontext(&contexts[each], kernel, 4, a, b, out, n);
    }
    do {
      at_barrier = 0;
      for (u32 each = 0; each < threads; ++each) {
        thread = position(each, block);
        swapcontext(&scheduler, current = &contexts[each]);
      }
    } while (at_barrier);
  }
  free(stacks);
  free(contexts);
}

#endif

#define INDEX(axis) (GROUP(axis) * BLOCK(axis) + THREAD(axis))
