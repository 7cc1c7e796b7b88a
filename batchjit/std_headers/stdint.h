#pragma once
#include <cuda/std/cstdint>
#include "limits.h"
#include "stddef.h"
using ::cuda::std::int8_t; using ::cuda::std::int16_t; using ::cuda::std::int32_t;
using ::cuda::std::int64_t; using ::cuda::std::uint8_t; using ::cuda::std::uint16_t;
using ::cuda::std::uint32_t; using ::cuda::std::uint64_t; using ::cuda::std::int_least8_t;
using ::cuda::std::int_least16_t; using ::cuda::std::int_least32_t;
using ::cuda::std::int_least64_t; using ::cuda::std::uint_least8_t;
using ::cuda::std::uint_least16_t; using ::cuda::std::uint_least32_t;
using ::cuda::std::uint_least64_t; using ::cuda::std::int_fast8_t; using ::cuda::std::int_fast16_t;
using ::cuda::std::int_fast32_t; using ::cuda::std::int_fast64_t; using ::cuda::std::uint_fast8_t;
using ::cuda::std::uint_fast16_t; using ::cuda::std::uint_fast32_t;
using ::cuda::std::uint_fast64_t; using ::cuda::std::intptr_t; using ::cuda::std::uintptr_t;
using ::cuda::std::intmax_t; using ::cuda::std::uintmax_t;
namespace std { using namespace ::cuda::std; }
// libcu++ gives these other types than the host does, or casts, which #if cannot read.
#undef SIZE_MAX
#define SIZE_MAX ULONG_MAX
#undef PTRDIFF_MAX
#define PTRDIFF_MAX LONG_MAX
#undef PTRDIFF_MIN
#define PTRDIFF_MIN LONG_MIN
#undef INT8_C
#define INT8_C(c) ((c) + 0)
#undef INT16_C
#define INT16_C(c) ((c) + 0)
#undef INT32_C
#define INT32_C(c) ((c) + 0)
#undef INT64_C
#define INT64_C(c) ((c) + 0LL)
#undef INTMAX_C
#define INTMAX_C(c) ((c) + 0LL)
#undef UINT8_C
#define UINT8_C(c) ((c) + 0)
#undef UINT16_C
#define UINT16_C(c) ((c) + 0)
#undef UINT32_C
#define UINT32_C(c) ((c) + 0U)
#undef UINT64_C
#define UINT64_C(c) ((c) + 0ULL)
#undef UINTMAX_C
#define UINTMAX_C(c) ((c) + 0ULL)
// Older releases of libcu++ leave these out.
#ifndef INTPTR_MAX
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define INT_LEAST8_MIN INT8_MIN
#define INT_LEAST8_MAX INT8_MAX
#define UINT_LEAST8_MAX UINT8_MAX
#define INT_LEAST16_MIN INT16_MIN
#define INT_LEAST16_MAX INT16_MAX
#define UINT_LEAST16_MAX UINT16_MAX
#define INT_LEAST32_MIN INT32_MIN
#define INT_LEAST32_MAX INT32_MAX
#define UINT_LEAST32_MAX UINT32_MAX
#define INT_LEAST64_MIN INT64_MIN
#define INT_LEAST64_MAX INT64_MAX
#define UINT_LEAST64_MAX UINT64_MAX
#endif
