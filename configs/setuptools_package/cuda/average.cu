#include "grid.cuh"

// The mean of each value and its RADIUS neighbours on either side. The ends are repeated.
__global__ void average(const float* in, float* out, int count) {
  int i = grid_index();
  if (i >= count) return;
  float total = 0;
  for (int offset = -RADIUS; offset <= RADIUS; ++offset) {
    total += in[min(max(i + offset, 0), count - 1)];
  }
  out[i] = total / (2 * RADIUS + 1);
}
