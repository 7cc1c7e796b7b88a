#include "block.cuh"
#include "grid.cuh"

// The running sum of each row of THREADS * PER_THREAD values. Launch one block a row.
extern "C" __global__ void __launch_bounds__(THREADS) scan_rows(const int* in, int* out) {
  using Scan = cub::BlockScan<int, THREADS>;
  __shared__ Scan::TempStorage storage;

  int values[PER_THREAD];
  int first = grid_index() * PER_THREAD;
  for (int i = 0; i < PER_THREAD; ++i) values[i] = in[first + i];
  Scan(storage).InclusiveSum(values, values);
  for (int i = 0; i < PER_THREAD; ++i) out[first + i] = values[i];
}
