#include <cuda_fp16.h>
extern "C" __global__ void store(int* out) { *out = VALUE; }
