#include <cub/block/block_load.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>

extern "C" __global__ void __launch_bounds__(THREADS) scan(const ELEM* in, ELEM* out) {
  using Load = cub::BlockLoad<ELEM, THREADS, PER_THREAD, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Store = cub::BlockStore<ELEM, THREADS, PER_THREAD, cub::BLOCK_STORE_WARP_TRANSPOSE>;
  using Scan = cub::BlockScan<ELEM, THREADS>;
  __shared__ union {
    Load::TempStorage load;
    Store::TempStorage store;
    Scan::TempStorage scan;
  } storage;
  ELEM values[PER_THREAD];
  int first = blockIdx.x * THREADS * PER_THREAD;
  Load(storage.load).Load(in + first, values);
  __syncthreads();
  Scan(storage.scan).InclusiveSum(values, values);
  __syncthreads();
  Store(storage.store).Store(out + first, values);
}
