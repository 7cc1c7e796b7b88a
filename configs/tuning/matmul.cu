// c = a * b, for row-major n x n matrices. n is a multiple of ROWS, COLS and DEPTH.
//
// A block computes ROWS x COLS values of c, and holds DEPTH columns of a and rows of b at a time.
// Each of its threads computes OWN_ROWS x OWN_COLS of those values.
constexpr int threads_across = COLS / OWN_COLS;
constexpr int threads_down = ROWS / OWN_ROWS;
constexpr int threads = threads_across * threads_down;

extern "C" __global__ void __launch_bounds__(threads)
matmul(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n) {
  // The extra column puts the values of one column in different banks.
  __shared__ float left[ROWS][DEPTH + 1];
  __shared__ float right[DEPTH][COLS];
  const int across = threadIdx.x % threads_across, down = threadIdx.x / threads_across;
  a += blockIdx.y * ROWS * n;
  b += blockIdx.x * COLS;
  c += blockIdx.y * ROWS * n + blockIdx.x * COLS;

  float sums[OWN_ROWS][OWN_COLS] = {};
  for (int start = 0; start < n; start += DEPTH) {
#pragma unroll 2
    for (int i = threadIdx.x; i < ROWS * DEPTH; i += threads)
      left[i / DEPTH][i % DEPTH] = a[i / DEPTH * n + start + i % DEPTH];
#pragma unroll 2
    for (int i = threadIdx.x; i < DEPTH * COLS; i += threads)
      right[i / COLS][i % COLS] = b[(start + i / COLS) * n + i % COLS];
    __syncthreads();

#pragma unroll 2
    for (int k = 0; k < DEPTH; ++k)
#pragma unroll
      for (int y = 0; y < OWN_ROWS; ++y)
#pragma unroll
        for (int x = 0; x < OWN_COLS; ++x)
          sums[y][x] += left[down + y * threads_down][k] * right[k][across + x * threads_across];
    __syncthreads();
  }

#pragma unroll
  for (int y = 0; y < OWN_ROWS; ++y)
#pragma unroll
    for (int x = 0; x < OWN_COLS; ++x)
      c[(down + y * threads_down) * n + across + x * threads_across] = sums[y][x];
}
