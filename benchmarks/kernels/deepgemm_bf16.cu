// nvcc includes the first of these unasked.
#include <cuda_device_runtime_api.h>
#include <deep_gemm/impls/sm90_bf16_gemm.cuh>
