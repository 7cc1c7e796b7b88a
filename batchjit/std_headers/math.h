#pragma once
// NVRTC declares the functions itself, in the global namespace.
#include <cuda/std/limits>
#include "batchjit/promotions.h"
#include "stdlib.h"
#ifndef M_E
#define M_E 2.7182818284590452354
#endif
#ifndef M_LOG2E
#define M_LOG2E 1.4426950408889634074
#endif
#ifndef M_LOG10E
#define M_LOG10E 0.43429448190325182765
#endif
#ifndef M_LN2
#define M_LN2 0.69314718055994530942
#endif
#ifndef M_LN10
#define M_LN10 2.30258509299404568402
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#ifndef M_PI_2
#define M_PI_2 1.57079632679489661923
#endif
#ifndef M_PI_4
#define M_PI_4 0.78539816339744830962
#endif
#ifndef M_1_PI
#define M_1_PI 0.31830988618379067154
#endif
#ifndef M_2_PI
#define M_2_PI 0.63661977236758134308
#endif
#ifndef M_2_SQRTPI
#define M_2_SQRTPI 1.12837916709551257390
#endif
#ifndef M_SQRT2
#define M_SQRT2 1.41421356237309504880
#endif
#ifndef M_SQRT1_2
#define M_SQRT1_2 0.70710678118654752440
#endif
// <cuda/std/cmath> defines these two without asking, and warns unless the spelling is its own.
// Before 2.8 its own do not compile, so there it goes first and is overruled.
#if _LIBCUDACXX_CUDA_API_VERSION < 2008000
#include <cuda/std/cmath>
#undef INFINITY
#undef NAN
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#elif defined(_CUDA_VSTD)
#ifndef INFINITY
#define INFINITY _CUDA_VSTD::numeric_limits<float>::infinity()
#endif
#ifndef NAN
#define NAN _CUDA_VSTD::numeric_limits<float>::quiet_NaN()
#endif
#else
#ifndef INFINITY
#define INFINITY ::cuda::std::numeric_limits<float>::infinity()
#endif
#ifndef NAN
#define NAN ::cuda::std::numeric_limits<float>::quiet_NaN()
#endif
#endif
#ifndef HUGE_VAL
#define HUGE_VAL ((double)INFINITY)
#endif
#ifndef HUGE_VALF
#define HUGE_VALF INFINITY
#endif
namespace std {
using ::abs; using ::acos; using ::acosf; using ::acosh; using ::acoshf; using ::asin;
using ::asinf; using ::asinh; using ::asinhf; using ::atan; using ::atan2; using ::atan2f;
using ::atanf; using ::atanh; using ::atanhf; using ::cbrt; using ::cbrtf; using ::ceil;
using ::ceilf; using ::copysign; using ::copysignf; using ::cos; using ::cosf; using ::cosh;
using ::coshf; using ::erf; using ::erfc; using ::erfcf; using ::erff; using ::exp; using ::exp2;
using ::exp2f; using ::expf; using ::expm1; using ::expm1f; using ::fabs; using ::fabsf;
using ::fdim; using ::fdimf; using ::floor; using ::floorf; using ::fma; using ::fmaf; using ::fmax;
using ::fmaxf; using ::fmin; using ::fminf; using ::fmod; using ::fmodf; using ::frexp;
using ::frexpf; using ::hypot; using ::hypotf; using ::ilogb; using ::ilogbf; using ::ldexp;
using ::ldexpf; using ::lgamma; using ::lgammaf; using ::llrint; using ::llrintf; using ::llround;
using ::llroundf; using ::log; using ::log10; using ::log10f; using ::log1p; using ::log1pf;
using ::log2; using ::log2f; using ::logb; using ::logbf; using ::logf; using ::lrint;
using ::lrintf; using ::lround; using ::lroundf; using ::modf; using ::modff; using ::nan;
using ::nanf; using ::nearbyint; using ::nearbyintf; using ::nextafter; using ::nextafterf;
using ::powf; using ::remainder; using ::remainderf; using ::remquo; using ::remquof; using ::rint;
using ::rintf; using ::round; using ::roundf; using ::scalbln; using ::scalblnf; using ::scalbn;
using ::scalbnf; using ::sin; using ::sinf; using ::sinh; using ::sinhf; using ::sqrt;
using ::sqrtf; using ::tan; using ::tanf; using ::tanh; using ::tanhf; using ::tgamma;
using ::tgammaf; using ::trunc; using ::truncf;

// NVRTC's ::pow(float, int) gives a float, and its tests an int, so std has its own. As templates
// they give way to NVRTC's where `using namespace std` shows both.
using ::__batchjit::pow;
template <class = void>
__host__ __device__ float pow(float __x, float __y) { return ::powf(__x, __y); }
template <class = void>
__host__ __device__ double pow(double __x, double __y) { return ::pow(__x, __y); }
#define __BATCHJIT_TEST(name) \
  using ::__batchjit::name; \
  template <class = void> __host__ __device__ bool name(float __x) { return ::name(__x); } \
  template <class = void> __host__ __device__ bool name(double __x) { return ::name(__x); }
__BATCHJIT_TEST(isfinite) __BATCHJIT_TEST(isinf) __BATCHJIT_TEST(isnan) __BATCHJIT_TEST(signbit)
#undef __BATCHJIT_TEST
}
