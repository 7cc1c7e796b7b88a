__device__ int twice(int);
extern "C" __global__ void call(int* out) { *out = twice(*out); }
