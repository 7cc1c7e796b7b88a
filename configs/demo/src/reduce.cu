#include "block.cuh"
#include "grid.cuh"

// Adds the sum of `in` to `*total`. Launch with THREADS threads a block.
extern "C" __global__ void __launch_bounds__(THREADS) sum(const ELEM* in, ELEM* total, int count) {
  using Reduce = cub::BlockReduce<ELEM, THREADS>;
  __shared__ Reduce::TempStorage storage;

  ELEM own = 0;
  for (int i = grid_index(); i < count; i += grid_size()) own += in[i];
  ELEM block = Reduce(storage).Sum(own);
  if (threadIdx.x == 0) atomicAdd(total, block);
}
