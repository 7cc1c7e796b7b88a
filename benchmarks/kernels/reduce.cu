#include <cub/block/block_reduce.cuh>

extern "C" __global__ void __launch_bounds__(THREADS) reduce(const ELEM* in, ELEM* out, int n) {
  using Reduce = cub::BlockReduce<ELEM, THREADS, cub::METHOD>;
  __shared__ Reduce::TempStorage storage;
  ELEM own = 0;
  for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += gridDim.x * THREADS) own += in[i];
  own = Reduce(storage).Sum(own);
  if (threadIdx.x == 0) out[blockIdx.x] = own;
}
