// This folder comes ahead of the toolkit's. NVRTC refuses the host functions that the real <cuda.h>
// declares, so they are marked __device__ in the place of their calling convention on Windows.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#ifdef _WIN32
#include_next <cuda.h>
#else
#define _WIN32
// Functions (CUDAAPI) and callback types (CUDA_CB) both lead here, and only functions take the mark.
// A macro does not expand inside itself, so CUDA_CB stays as it is in a callback type alone.
#define __stdcall __BATCHJIT_MARK(CUDA_CB)
#define __BATCHJIT_MARK(word) __BATCHJIT_PASTE(word)
#define __BATCHJIT_PASTE(word) __BATCHJIT_FOR_##word
#define __BATCHJIT_FOR_CUDA_CB
#define __BATCHJIT_FOR___stdcall __device__
#include_next <cuda.h>
#undef _WIN32
#undef __stdcall
#undef CUDAAPI
#define CUDAAPI
#undef CUDA_CB
#define CUDA_CB
#endif
