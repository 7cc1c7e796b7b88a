static __global__ void fill_row(int* row, int value) { row[threadIdx.x] = value; }

// Each thread has a child grid fill its row of `width` values with the row's number.
extern "C" __global__ void fill_rows(int* rows, int width) {
  fill_row<<<1, width>>>(rows + threadIdx.x * width, threadIdx.x);
}
