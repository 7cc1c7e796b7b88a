#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;

// c = a * b on tensor cores, for row-major matrices whose sides are multiples of 16.
// Launch one warp for each 16 x 16 tile of c: a grid of (n / 16, m / 16).
extern "C" __global__ void matmul(const __half* a, const __half* b, float* c, int n, int k) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> tile;
  int row = blockIdx.y * 16, column = blockIdx.x * 16;

  wmma::fill_fragment(tile, 0.0f);
  for (int step = 0; step < k; step += 16) {
    wmma::load_matrix_sync(left, a + row * k + step, k);
    wmma::load_matrix_sync(right, b + step * n + column, n);
    wmma::mma_sync(tile, left, right, tile);
  }
  wmma::store_matrix_sync(c + row * n + column, tile, n, wmma::mem_row_major);
}
