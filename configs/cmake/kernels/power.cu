#include "grid.cuh"

// Raises each value to EXPONENT.
template <typename T>
__global__ void power(T* values, int count) {
  int i = grid_index();
  if (i >= count) return;
  T result = 1;
  for (int step = 0; step < EXPONENT; ++step) result *= values[i];
  values[i] = result;
}
