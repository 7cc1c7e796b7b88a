#include "base.h"
static_assert(VALUE != 3, "three is left out");
extern "C" __global__ void add(int* out, float step) { *out = BASE + VALUE + step; }
