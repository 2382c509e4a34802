#include "../am/kernels.c"

#define VECTOR(type, size) type __attribute__((ext_vector_type(size)))

// Stores something, and then the last workgroup traps.
KERNEL trap_late(volatile u32* data) {
  data[GROUP] = 1;
  if (GROUP == 2) __builtin_trap();
}

// One wave multiplies matrices of 1.5s with K = 16, in fp16 and in bf16, so each result is 36.
#ifdef __NVPTX__
#define PRODUCT(type, bits)                                                                                            \
  ({                                                                                                                   \
    float d0, d1, d2, d3;                                                                                              \
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                    \
                     "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%5, %5, %5, %5};"                                 \
                     : "=f"(d0), "=f"(d1), "=f"(d2), "=f"(d3)                                                          \
                     : "r"((bits) * 0x10001), "f"(0.0f));                                                              \
    d0;                                                                                                                \
  })
#define HALF_PRODUCT(value, bits) PRODUCT("f16", bits)
#define BRAIN_PRODUCT(bits) PRODUCT("bf16", bits)
#else
#ifdef __GFX9__
#define PRODUCT(name, type, x) name((VECTOR(type, 4))(x), (VECTOR(type, 4))(x), (VECTOR(float, 4))0, 0, 0, 0)[0]
#define HALF_PRODUCT(value, bits) PRODUCT(__builtin_amdgcn_mfma_f32_16x16x16f16, _Float16, value)
#define BRAIN_PRODUCT(bits) PRODUCT(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k, short, (short)(bits))
#elif defined(__GFX11__)
#define PRODUCT(name, type, x) name((VECTOR(type, 16))(x), (VECTOR(type, 16))(x), (VECTOR(float, 8))0)[0]
#define HALF_PRODUCT(value, bits) PRODUCT(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32, _Float16, value)
#define BRAIN_PRODUCT(bits) PRODUCT(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32, short, (short)(bits))
#else
#define PRODUCT(name, type, x) name((VECTOR(type, 8))(x), (VECTOR(type, 8))(x), (VECTOR(float, 8))0)[0]
#define HALF_PRODUCT(value, bits) PRODUCT(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, _Float16, value)
#define BRAIN_PRODUCT(bits) PRODUCT(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12, short, (short)(bits))
#endif
#endif

KERNEL halves(u32* out, u32 half_bits, u32 brain_bits) {
  const _Float16 half = __builtin_bit_cast(_Float16, (unsigned short)half_bits);
  const __bf16 brain = __builtin_bit_cast(__bf16, (unsigned short)brain_bits);
  out[0] = HALF_PRODUCT(half, half_bits);
  out[1] = BRAIN_PRODUCT(brain_bits);
  out[2] = __builtin_bit_cast(unsigned short, (_Float16)(half * half));
  out[3] = __builtin_bit_cast(unsigned short, (__bf16)(brain * brain));
}
