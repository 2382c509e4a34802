// Kernels that use CUDA's own headers. tests/outside/test_ptx_cuda.py launches them and checks the results.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/barrier>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

__device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <typename T> __device__ void math(const T* in, T* out) {
  const T x = in[thread_index()], y = fabs(x) + T(0.25);
  const T results[] = {sin(x * 1000000), cos(x),  tan(x),   exp(x),   log(y),         pow(y, x),   tanh(x), erf(x),
                       atan2(x, y),      cbrt(x), rsqrt(y), log1p(y), fmod(x * 9, y), rint(x * 4), x / y,   asinh(x)};
  for (int i = 0; i < 16; ++i) out[16 * thread_index() + i] = results[i];
}
KERNEL math_f32(const float* in, float* out) { math(in, out); }
KERNEL math_f64(const double* in, double* out) { math(in, out); }

KERNEL halves(const float2* in, float2* out) {
  const float2 x = in[thread_index()];
  const __half2 h = __float22half2_rn(x);
  const __nv_bfloat162 b = __float22bfloat162_rn(x);
  const float2 results[] = {
      __half22float2(__hfma2(h, __lowhigh2highlow(h), __hneg2(h))),
      __half22float2(__hmax2(h2exp(h), __hgt2(h, __half2()))),
      __half22float2(__h2div(h, __hadd2(__habs2(h), __float2half2_rn(1)))),
      __bfloat1622float2(__hadd2(__hmul2(b, b), b)),
  };
  for (int i = 0; i < 4; ++i) out[4 * thread_index() + i] = results[i];
}

KERNEL warp_functions(const int* in, int* out) {
  const int x = in[thread_index()], lane = threadIdx.x % 32;
  int* mine = out + 11 * thread_index();
  mine[0] = __shfl_up_sync(~0u, x, 3, 16);
  mine[1] = __shfl_down_sync(~0u, x, 5);
  mine[2] = __shfl_sync(~0u, (long long)x << 32, 11, 8) >> 32;
  const unsigned odd = mine[3] = __ballot_sync(~0u, x & 1);
  mine[4] = __match_any_sync(~0u, x & 3);
  // Two parts of the warp work apart, and then meet at different instructions.
  if (x & 1) {
    mine[5] = __reduce_add_sync(odd, x);
    mine[6] = __shfl_xor_sync(~0u, 3 * x, 1);
  } else {
    mine[5] = __reduce_min_sync(~odd, x);
    mine[6] = __shfl_xor_sync(~0u, x + lane, 1);
  }
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  mine[7] = cg::inclusive_scan(tile, x);
  mine[8] = __syncthreads_count(x > 0) + 1000 * __syncthreads_or(x == in[0]) + 2000 * __syncthreads_and(x > 0);
  mine[9] = cg::reduce(cg::binary_partition(tile, x > 0), x, cg::plus<int>());
  mine[10] = cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), x, cg::plus<int>());
}

KERNEL sort_and_scan(const int* in, int* out) {
  using Sort = cub::BlockRadixSort<int, 128, 4>;
  using Scan = cub::BlockScan<int, 128>;
  __shared__ Sort::TempStorage sort;
  __shared__ Scan::TempStorage scan;
  const int4 loaded = reinterpret_cast<const int4*>(in)[thread_index()];
  int keys[] = {loaded.x, loaded.y, loaded.z, loaded.w};
  Sort(sort).Sort(keys);
  Scan(scan).InclusiveSum(keys, keys);
  reinterpret_cast<int4*>(out)[thread_index()] = {keys[0], keys[1], keys[2], keys[3]};
}

__constant__ short weights[2][3] = {{3, -5}, {7, 11, 13}};
__device__ unsigned long long bias = 1ull << 40;
__device__ const short* const last_weight = &weights[1][2];

struct Shape {
  __device__ virtual int area(int size) const = 0;
};
struct Square : Shape {
  __device__ int area(int size) const override { return size * size; }
};
struct Triangle : Shape {
  __device__ int area(int size) const override { return size * size / 2; }
};
struct Pair {
  char small;
  double large;
};

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int twice(int n) { return 2 * n; }
__device__ __noinline__ int measure(const Shape& shape, int size) { return shape.area(size); }
__device__ __noinline__ Pair swapped(Pair pair) { return {char(pair.large), double(pair.small)}; }
__device__ int (*functions[])(int) = {fibonacci, twice};

KERNEL functions_and_variables(const int* in, long long* out) {
  const int x = in[thread_index()];
  long long* mine = out + 5 * thread_index();
  const Square square;
  const Triangle triangle;
  mine[0] = functions[x & 1](x % 12);
  mine[1] = measure(x & 2 ? static_cast<const Shape&>(square) : triangle, x);
  mine[2] = weights[x & 1][x % 3] * *last_weight + bias;
  const Pair pair = swapped({char(x % 100), double(x % 7)});
  mine[3] = pair.small * 1000 + int(pair.large);
  int* stack = static_cast<int*>(alloca(sizeof(int) * (x % 9 + 1)));
  for (int i = 0; i <= x % 9; ++i) stack[i] = twice(i);
  mine[4] = stack[x % 9 / 2];
}

/// out[0] is a lock, out[1] what it guards, out[2] a barrier for the whole grid, and out[3] what threads see after it.
KERNEL locks(int* out) {
  while (atomicCAS(&out[0], 0, 1) != 0) {
  }
  __threadfence();
  *(volatile int*)&out[1] += 1;
  __threadfence();
  atomicExch(&out[0], 0);
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(&out[2], 1);
    while (*(volatile int*)&out[2] < gridDim.x) {
    }
  }
  __syncthreads();
  atomicAdd(&out[3], *(volatile int*)&out[1]);
}

KERNEL float_atomics(const float* in, float* out) {
  __shared__ __half2 pair;
  __shared__ double total;
  __shared__ unsigned ring;
  if (threadIdx.x == 0) pair = __half2(), total = 0, ring = 0;
  __syncthreads();
  const float x = in[thread_index()];
  atomicAdd(&pair, __floats2half2_rn(x, -x));
  atomicAdd(&total, x);
  atomicInc(&ring, 9);
  __syncthreads();
  const float parts[] = {__low2float(pair), __high2float(pair), float(total), float(ring)};
  if (threadIdx.x < 4) atomicAdd(&out[threadIdx.x], parts[threadIdx.x]);
}

/// Each block reverses the sum of its tiles, which come through two buffers.
KERNEL pipelined(const float* in, float* out, int tiles) {
  extern __shared__ float buffers[];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const unsigned size = blockDim.x;
  if (threadIdx.x == 0) init(&barrier, size);
  __syncthreads();
  const auto fetch = [&](int tile) {
    __pipeline_memcpy_async(&buffers[tile % 2 * size + threadIdx.x],
                            &in[(blockIdx.x * tiles + tile) * size + threadIdx.x], 4);
  };
  float sum = 0;
  fetch(0);
  __pipeline_commit();
  for (int tile = 0; tile < tiles; ++tile) {
    if (tile + 1 < tiles) fetch(tile + 1);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    sum += buffers[tile % 2 * size + size - 1 - threadIdx.x];
    barrier.arrive_and_wait();
  }
  // With more alignment it is a bulk copy, which on sm_120 calls into CUDA's own driver.
  constexpr int alignment = __CUDA_ARCH__ < 1200 ? 16 : 4;
  cuda::memcpy_async(cg::this_thread_block(), buffers, in, cuda::aligned_size_t<alignment>(4 * size), barrier);
  barrier.arrive_and_wait();
  out[thread_index()] = sum + buffers[threadIdx.x];
}

/// A is 32x32 by rows and B by columns. A warp computes a tile of their product.
template <int M, int N, int K, typename Operand, typename Sum, typename In>
__device__ void warp_product(const In* a, const In* b, Sum* out) {
  const int row = threadIdx.x / 32 / (32 / N) * M, column = threadIdx.x / 32 % (32 / N) * N;
  wmma::fragment<wmma::matrix_a, M, N, K, Operand, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, M, N, K, Operand, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
  wmma::fill_fragment(sum, 1);
  for (int k = 0; k < 32; k += K) {
    wmma::load_matrix_sync(left, a + row * 32 + k, 32);
    wmma::load_matrix_sync(right, b + column * 32 + k, 32);
    wmma::mma_sync(sum, left, right, sum);
  }
  wmma::store_matrix_sync(out + column * 32 + row, sum, 32, wmma::mem_col_major);
}

KERNEL wmma_f16(const half* a, const half* b, float* out) { warp_product<16, 16, 16, half>(a, b, out); }
KERNEL wmma_f16_sum(const half* a, const half* b, half* out) { warp_product<8, 32, 16, half>(a, b, out); }
KERNEL wmma_bf16(const nv_bfloat16* a, const nv_bfloat16* b, float* out) {
  warp_product<32, 8, 16, nv_bfloat16>(a, b, out);
}
KERNEL wmma_tf32(const float* a, const float* b, float* out) {
  warp_product<16, 16, 8, wmma::precision::tf32>(a, b, out);
}
KERNEL wmma_s8(const signed char* a, const signed char* b, int* out) {
  warp_product<16, 16, 16, signed char>(a, b, out);
}
KERNEL wmma_f64(const double* a, const double* b, double* out) { warp_product<8, 8, 4, double>(a, b, out); }

/// 16x16 times 16x8, both by rows.
KERNEL mma_from_shared(const uint4* a, const uint4* b, float2* out) {
  __shared__ uint4 left[32], right[16];
  const unsigned lane = threadIdx.x;
  left[lane] = a[lane];
  if (lane < 16) right[lane] = b[lane];
  __syncwarp();
  unsigned x[4], y[2];
  float d[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(unsigned(__cvta_generic_to_shared(&left[lane % 16 * 2 + lane / 16])))
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "l"(&right[lane % 16])
               : "memory");
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  out[lane] = {d[0], d[1]};
  out[32 + lane] = {d[2], d[3]};
}

KERNEL failed_assertion(int limit) { assert(threadIdx.x < limit); }
