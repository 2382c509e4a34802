// The project's own kernel. Clang compiles this one source for both vendors.
#include <gpuintrin.h>

__gpu_kernel void scale(float* out, const float* in, float factor, unsigned count) {
  const unsigned i = __gpu_block_id_x() * __gpu_num_threads_x() + __gpu_thread_id_x();
  if (i < count) out[i] = in[i] * factor;
}
