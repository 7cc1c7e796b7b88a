#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "grid.cuh"

// y = a * x + y, computed in float.
template <typename T>
__global__ void axpy(float a, const T* x, T* y, int count) {
  for (int i = grid_index(); i < count; i += grid_size()) y[i] = T(a * float(x[i]) + float(y[i]));
}

// The tanh approximation of GELU.
template <typename T>
__global__ void gelu(const T* in, T* out, int count) {
  for (int i = grid_index(); i < count; i += grid_size()) {
    float x = in[i];
    out[i] = T(0.5f * x * (1.0f + tanhf(0.7978845608f * (x + 0.044715f * x * x * x))));
  }
}
