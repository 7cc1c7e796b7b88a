#include <stdexcept>

#include "waves.h"

namespace {

__constant__ float gain;

// Unrolled, this takes the compiler some seconds, as a real library's kernels do.
template <int Count>
__global__ void sum_harmonics(float* x, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  float sum = 0;
#pragma unroll
  for (int n = 1; n < 2 * Count; n += 2) sum += sinf(n * x[i]) / n;
  x[i] = sum;
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

static __global__ void amplify(float* x, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) x[i] *= gain;
}

std::vector<float> square_wave(const std::vector<float>& phases, float amplitude) {
  int size = phases.size(), blocks = (size + 127) / 128;
  float* x;
  check(cudaMalloc(&x, size * sizeof *x));
  check(cudaMemcpy(x, phases.data(), size * sizeof *x, cudaMemcpyHostToDevice));
  check(cudaMemcpyToSymbol(gain, &amplitude, sizeof amplitude));
  sum_harmonics<HARMONICS><<<blocks, 128>>>(x, size);
  amplify<<<blocks, 128>>>(x, size);
  check(cudaGetLastError());
  std::vector<float> wave(size);
  check(cudaMemcpy(wave.data(), x, size * sizeof *x, cudaMemcpyDeviceToHost));
  check(cudaFree(x));
  return wave;
}
