#include "grid.cuh"

// The mean of each value and its RADIUS neighbours on either side. The ends are repeated.
extern "C" __global__ void smooth(const ELEM* in, ELEM* out, int count) {
  for (int i = grid_index(); i < count; i += grid_size()) {
    ELEM total = 0;
#pragma unroll
    for (int offset = -RADIUS; offset <= RADIUS; ++offset) {
      total += in[min(max(i + offset, 0), count - 1)];
    }
    out[i] = total / (2 * RADIUS + 1);
  }
}
