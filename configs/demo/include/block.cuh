// The block-wide building blocks that the reduction and the scan have in common.
#pragma once

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
