#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

extern "C" __global__ void tile_scan(const ELEM* in, ELEM* running, ELEM* totals) {
  auto tile = cg::tiled_partition<LANES>(cg::this_thread_block());
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  running[i] = cg::inclusive_scan(tile, in[i], cg::COMBINE<ELEM>());
  ELEM total = cg::reduce(tile, in[i], cg::COMBINE<ELEM>());
  if (tile.thread_rank() == 0) totals[i / LANES] = total;
}
