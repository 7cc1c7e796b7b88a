// nvcc includes the first of these unasked.
#include <cuda_device_runtime_api.h>
#include <deep_gemm/impls/sm90_fp8_gemm_1d2d.cuh>
