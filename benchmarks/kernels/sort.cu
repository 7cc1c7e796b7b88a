#include <cub/block/block_radix_sort.cuh>

extern "C" __global__ void __launch_bounds__(THREADS) sort(ELEM* keys) {
  using Sort = cub::BlockRadixSort<ELEM, THREADS, PER_THREAD>;
  __shared__ Sort::TempStorage storage;
  ELEM own[PER_THREAD];
  ELEM* first = keys + (blockIdx.x * THREADS + threadIdx.x) * PER_THREAD;
  for (int i = 0; i < PER_THREAD; ++i) own[i] = first[i];
  Sort(storage).Sort(own);
  for (int i = 0; i < PER_THREAD; ++i) first[i] = own[i];
}
