extern "C" __global__ void stencil(const float* in, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < RADIUS * STRIDE || i >= n - RADIUS * STRIDE) return;
  float total = 0;
#pragma unroll
  for (int offset = -RADIUS; offset <= RADIUS; ++offset) total += in[i + offset * STRIDE];
  out[i] = total / (2 * RADIUS + 1);
}
