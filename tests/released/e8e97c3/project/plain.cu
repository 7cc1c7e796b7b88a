#include "base.h"
__device__ int total;
template <class T> __global__ void fill(T* out) { *out = BASE + VALUE + total; }
