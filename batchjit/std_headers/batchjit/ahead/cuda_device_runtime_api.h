// nvcc includes this one unasked. Included by name, it warns of an internal header that it uses.
#pragma once
#ifdef __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#include_next <cuda_device_runtime_api.h>
#else
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#include_next <cuda_device_runtime_api.h>
#undef __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#endif
