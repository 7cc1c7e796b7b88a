#pragma once

__device__ inline int grid_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
