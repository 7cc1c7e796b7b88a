#include <cmath>
#include <stdexcept>
#include <vector>

template <class T, int Threads>
__global__ void sum_of_squares(const T* values, int count, T* total) {
  __shared__ T partial[Threads];
  T own = 0;
  for (int i = threadIdx.x; i < count; i += Threads) own += values[i] * values[i];
  partial[threadIdx.x] = own;
  for (int half = Threads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *total = partial[0];
}

static __global__ void divide(float* values, int count, float by) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) values[i] /= by;
}

static void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class T>
T length(const T* on_device, int count) {
  T *total, result;
  check(cudaMalloc(&total, sizeof(T)));
  sum_of_squares<T, 256><<<1, 256>>>(on_device, count, total);
  check(cudaMemcpy(&result, total, sizeof(T), cudaMemcpyDeviceToHost));
  check(cudaFree(total));
  return std::sqrt(result);
}

template double length(const double*, int);

void normalize(const std::vector<float*>& rows, int count) {
  for (float* row : rows) divide<<<(count + 255) / 256, 256>>>(row, count, length(row, count));
}
