#include <cuda_fp16.h>

extern "C" __global__ void axpy(__half2 a, const __half2* x, __half2* y) {
  int first = (blockIdx.x * blockDim.x + threadIdx.x) * PER_THREAD;
#pragma unroll
  for (int i = first; i < first + PER_THREAD; ++i) y[i] = __hfma2(a, x[i], y[i]);
}
