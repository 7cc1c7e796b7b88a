#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

extern "C" __global__ void tile_sums(const float* in, float* out) {
  auto tile = cg::tiled_partition<LANES>(cg::this_thread_block());
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = cg::reduce(tile, in[i], cg::plus<float>());
  if (tile.thread_rank() == 0) out[i / LANES] = sum;
}
