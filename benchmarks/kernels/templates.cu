#include <cub/block/block_reduce.cuh>

template <typename Value, int Threads>
__global__ void __launch_bounds__(Threads) block_sum(const Value* in, Value* out) {
  using Reduce = cub::BlockReduce<Value, Threads>;
  __shared__ typename Reduce::TempStorage storage;
  Value sum = Reduce(storage).Sum(in[blockIdx.x * Threads + threadIdx.x]);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}
