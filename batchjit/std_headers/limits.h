#pragma once
#include <cuda/std/climits>
// libcu++ gives these the right values in the wrong types.
#undef LONG_MAX
#define LONG_MAX 0x7fffffffffffffffL
#undef ULONG_MAX
#define ULONG_MAX 0xffffffffffffffffUL
#undef ULLONG_MAX
#define ULLONG_MAX 0xffffffffffffffffULL
