#pragma once
#include <cuda/std/cstddef>
using ::cuda::std::ptrdiff_t;
namespace std { using namespace ::cuda::std; }
#ifndef NULL
#define NULL 0
#endif
// libcu++'s own is not a constant expression.
#undef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&(((type*)0)->member)))
