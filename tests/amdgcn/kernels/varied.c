// Ordinary kernels. tests/outside/portable_kernels.py has their launch sizes.
#include "portable.h"

KERNEL(saxpy, f32, f32) {
  if (INDEX(x) < n) out[INDEX(x)] = __builtin_fmaf(2.5f, a[INDEX(x)], b[INDEX(x)]);
}

KERNEL(tiled_matmul, f32, f32) {
  SHARED f32 left[16][16], right[16][17];
  const u32 x = THREAD(x), y = THREAD(y), row = INDEX(y), column = INDEX(x);
  f32 sum = 0;
  for (u32 start = 0; start < n; start += 16) {
    left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
    right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
    barrier();
    for (u32 k = 0; k < 16; ++k) sum = __builtin_fmaf(left[y][k], right[k][x], sum);
    barrier();
  }
  if (row < n && column < n) out[row * n + column] = sum;
}

KERNEL(stencil_3d, f64, f64) {
  const u32 x = INDEX(x), y = INDEX(y), z = INDEX(z), at = (z * n + y) * n + x;
  if (x - 1 >= n - 2 || y - 1 >= n - 2 || z - 1 >= n - 2) return;
  out[at] = (a[at - 1] + a[at + 1] + a[at - n] + a[at + n] + a[at - n * n] + a[at + n * n]) / 6 - b[at];
}

KERNEL(softmax, f32, f32) {
  SHARED f32 partial[128];
  const u32 t = THREAD(x);
  f32 results[2];
  for (u32 pass = 0; pass < 2; ++pass) {
    partial[t] = pass == 0 ? a[INDEX(x)] : __builtin_expf(a[INDEX(x)] - results[0]);
    barrier();
    for (u32 step = 64; step > 0; step /= 2) {
      if (t < step)
        partial[t] = pass == 0 ? __builtin_fmaxf(partial[t], partial[t + step]) : partial[t] + partial[t + step];
      barrier();
    }
    results[pass] = partial[0];
    barrier();
  }
  out[INDEX(x)] = __builtin_expf(a[INDEX(x)] - results[0]) / results[1];
}

KERNEL(transcendentals, f32, f32) {
  const f32 x = a[INDEX(x)], y = __builtin_fabsf(b[INDEX(x)]) + 0.1f;
  f32* mine = out + 6 * INDEX(x);
  mine[0] = __builtin_logf(y);
  mine[1] = __builtin_exp2f(x);
  mine[2] = __builtin_sinf(x);
  mine[3] = __builtin_cosf(x);
  mine[4] = ON_AMD(__builtin_amdgcn_rsqf(y), 1 / __builtin_sqrtf(y));
  mine[5] = __builtin_log10f(y);
}

// The inputs are random bits, so all exponents meet: denormals, overflows and NaNs.
KERNEL(divide_f32, f32, f32) {
  out[2 * INDEX(x)] = a[INDEX(x)] / b[INDEX(x)];
  out[2 * INDEX(x) + 1] = __builtin_sqrtf(a[INDEX(x)]);
}

KERNEL(divide_f64, f64, f64) {
  out[2 * INDEX(x)] = a[INDEX(x)] / b[INDEX(x)];
  out[2 * INDEX(x) + 1] = __builtin_sqrt(a[INDEX(x)]);
}

KERNEL(divide_integers, u64, u64) {
  const u64 x = a[INDEX(x)], y = b[INDEX(x)] >> (x & 63) | 2;
  out[4 * INDEX(x)] = x / y;
  out[4 * INDEX(x) + 1] = (i64)x % (i64)(y & ~1ul);
  out[4 * INDEX(x) + 2] = (u32)x / (u32)y + (u64)((i16)x % (i16)(y & ~1ul));
  out[4 * INDEX(x) + 3] = (u64)((unsigned __int128)x * y >> 64) + x / n;
}

KERNEL(packed_halves, VECTOR(f16, 4), VECTOR(f16, 4)) {
  const VECTOR(f16, 4) x = a[INDEX(x)], y = b[INDEX(x)];
  const VECTOR(f16, 4) product = x.wzyx * y, sum = product + x;
  out[INDEX(x)] = __builtin_elementwise_max(sum, -y.yxwz);
}

KERNEL(histogram, u8, u32) {
  SHARED u32 bins[64];
  u32* counts = (u32*)bins;
  if (THREAD(x) < 64) counts[THREAD(x)] = 0;
  barrier();
  __atomic_fetch_add(&counts[a[INDEX(x)] % 64], 1, __ATOMIC_RELAXED);
  barrier();
  if (THREAD(x) < 64) __atomic_fetch_add(&out[THREAD(x)], counts[THREAD(x)], __ATOMIC_RELAXED);
}

KERNEL(atomics, i32, i32) {
  const i32 x = a[INDEX(x)];
  __atomic_fetch_min(&out[0], x, __ATOMIC_RELAXED);
  __atomic_fetch_max((u32*)&out[1 + (x & 1)], x, __ATOMIC_SEQ_CST);
  __atomic_fetch_xor(&out[3], x, __ATOMIC_RELAXED);
  __atomic_fetch_add((i64*)&out[4], (i64)x * 1000, __ATOMIC_RELAXED);
  __atomic_fetch_add((f32*)&out[6], x & 15, __ATOMIC_RELAXED);
  __atomic_fetch_or((u8*)&out[7] + (x & 3), 1 << (b[INDEX(x)] & 6), __ATOMIC_RELAXED);
  __atomic_fetch_add((f64*)&out[8], x & 255, __ATOMIC_RELAXED);
}

// Arrays indexed at run time live in scratch memory, or in registers addressed through M0.
KERNEL(private_arrays, u32, u32) {
  u32 values[67];
  u8 bytes[21];
  VECTOR(u32, 16) registers = *(const VECTOR(u32, 16)*)(b + 16 * (INDEX(x) / 16));
  for (u32 i = 0; i < 67; ++i) values[i] = a[(INDEX(x) + i * 7) % n];
  for (u32 i = 0; i < 21; ++i) bytes[i] = values[i] >> 9;
  for (u32 i = 1; i < 67; ++i) {
    u32 j = i, key = values[i];
    for (; j > 0 && values[j - 1] > key; --j) values[j] = values[j - 1];
    values[j] = key;
  }
  registers[n % 13] = values[3];
  registers[values[5] % 16] += 1;
  out[INDEX(x)] = values[values[0] % 67] + bytes[values[1] % 21] + registers[values[2] % 16] + registers[n % 11];
}

static __attribute__((noinline)) u32 mix(u32 x, u32* state) { return *state = (*state ^ x) * 2654435761u + (x >> 7); }
static __attribute__((noinline)) u32 fold(u32 x, u32* state) { return __builtin_rotateleft32(x, *state) - *state; }

// The same function meets pointers to private, shared and global memory.
KERNEL(calls, u32, u32) {
  SHARED u32 states[64];
  u32 own = b[INDEX(x)], x = a[INDEX(x)];
  states[THREAD(x)] = n;
  u32* const places[3] = {&own, (u32*)&states[THREAD(x)], &out[INDEX(x)]};
  for (u32 i = 0; i < 6; ++i) x = x & 64 ? mix(x, places[x % 3]) : fold(x, places[i % 3]);
  out[INDEX(x)] ^= x + own + states[THREAD(x)];
}

KERNEL(collatz, u32, u32) {
  static const u16 weights[7] = {3, 141, 59, 2653, 5, 897, 9323};
  u32 steps = 0;
  for (u64 x = a[INDEX(x)] % 10000 + 1; x != 1; steps += weights[x % 7]) {
    switch (x % 4) {
    case 0: x /= 4; break;
    case 2: x /= 2; break;
    default: x = 3 * x + 1;
    }
  }
  out[INDEX(x)] = steps;
}

KERNEL(bitonic_sort, i16, i16) {
  SHARED i16 keys[256];
  const u32 t = THREAD(x);
  keys[t] = a[INDEX(x)];
  for (u32 size = 2; size <= 256; size *= 2) {
    for (u32 stride = size / 2; stride > 0; stride /= 2) {
      barrier();
      const u32 other = t ^ stride;
      if (other > t && (keys[t] > keys[other]) == ((t & size) == 0)) {
        const i16 mine = keys[t];
        keys[t] = keys[other];
        keys[other] = mine;
      }
    }
  }
  barrier();
  out[INDEX(x)] = keys[t];
}

KERNEL(wave_scan, u32, u32) {
  const u32 lane = THREAD(x) % 32;
  u32 sum = a[INDEX(x)];
  for (u32 step = 1; step < 32; step *= 2) {
    const u32 below = shuffle(sum, lane - step);
    if (lane >= step) sum += below;
  }
  sum ^= ON_AMD(__builtin_amdgcn_update_dpp(0, sum, 0x123, 15, 15, 0), shuffle(sum, (lane & 16) | ((lane - 3) & 15)));
  sum += ON_AMD(__builtin_amdgcn_ds_swizzle(sum, 0x141f), shuffle(sum, lane ^ 5));
  out[INDEX(x)] = sum;
}

struct __attribute__((packed)) Record {
  u8 tag;
  u32 value;
  i16 weight;
  u64 key;
};

KERNEL(unaligned_records, struct Record, struct Record) {
  struct Record record = a[INDEX(x)];
  record.key = (record.key ^ __builtin_bswap32(record.value)) + __builtin_popcount(record.value) * b[INDEX(x)].weight;
  record.tag += __builtin_clz(record.value | 1);
  out[INDEX(x)] = record;
}
