#include "grid.cuh"

template <typename T>
__global__ void scale(T* values, double factor, int count) {
  if (int i = grid_index(); i < count) values[i] *= factor;
}
