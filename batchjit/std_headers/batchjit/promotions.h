#pragma once
// C++ works in double where a math function's arguments are integers or of mixed types. NVRTC has
// only the float and double overloads, so such a call is ambiguous, or silently works in float.
// These templates take a pack, so that any other template of the same name is preferred.
namespace __batchjit {
// One bit for each kind of argument: float, double, integer, and anything else.
template <class... _Args> struct __kinds { static const int __bits = 0; };
template <class _Tp, class... _Args> struct __kinds<_Tp, _Args...> {
  static const int __bits = __kinds<_Args...>::__bits | (
      ::cuda::std::is_same<_Tp, float>::value ? 1 : ::cuda::std::is_same<_Tp, double>::value ? 2
      : ::cuda::std::is_integral<_Tp>::value ? 4 : 8);
};
template <class _Result, class... _Args>
using __if_promoted = typename ::cuda::std::enable_if<
    (__kinds<_Args...>::__bits > 2 && __kinds<_Args...>::__bits < 8), _Result>::type;
}

#define __BATCHJIT_PROMOTE(result, name) \
  namespace __batchjit { \
  template <class... _Args> \
  __host__ __device__ __if_promoted<result, _Args...> name(_Args... __args) { \
    return ::name(static_cast<double>(__args)...); \
  } \
  } \
  using __batchjit::name;
#define __BATCHJIT_DOUBLE(name) __BATCHJIT_PROMOTE(double, name)
// For the functions whose last argument is no real number.
#define __BATCHJIT_PROMOTE_FIRST(name, last) \
  template <class _Tp> \
  __host__ __device__ __batchjit::__if_promoted<double, _Tp> name(_Tp __x, last __y) { \
    return ::name(static_cast<double>(__x), __y); \
  }

__BATCHJIT_DOUBLE(acos) __BATCHJIT_DOUBLE(acosh) __BATCHJIT_DOUBLE(asin) __BATCHJIT_DOUBLE(asinh)
__BATCHJIT_DOUBLE(atan) __BATCHJIT_DOUBLE(atan2) __BATCHJIT_DOUBLE(atanh) __BATCHJIT_DOUBLE(cbrt)
__BATCHJIT_DOUBLE(ceil) __BATCHJIT_DOUBLE(copysign) __BATCHJIT_DOUBLE(cos) __BATCHJIT_DOUBLE(cosh)
__BATCHJIT_DOUBLE(erf) __BATCHJIT_DOUBLE(erfc) __BATCHJIT_DOUBLE(exp) __BATCHJIT_DOUBLE(exp2)
__BATCHJIT_DOUBLE(expm1) __BATCHJIT_DOUBLE(fabs) __BATCHJIT_DOUBLE(fdim) __BATCHJIT_DOUBLE(floor)
__BATCHJIT_DOUBLE(fma) __BATCHJIT_DOUBLE(fmax) __BATCHJIT_DOUBLE(fmin) __BATCHJIT_DOUBLE(fmod)
__BATCHJIT_DOUBLE(hypot) __BATCHJIT_DOUBLE(lgamma) __BATCHJIT_DOUBLE(log) __BATCHJIT_DOUBLE(log10)
__BATCHJIT_DOUBLE(log1p) __BATCHJIT_DOUBLE(log2) __BATCHJIT_DOUBLE(logb)
__BATCHJIT_DOUBLE(nearbyint) __BATCHJIT_DOUBLE(nextafter) __BATCHJIT_DOUBLE(pow)
__BATCHJIT_DOUBLE(remainder) __BATCHJIT_DOUBLE(rint) __BATCHJIT_DOUBLE(round) __BATCHJIT_DOUBLE(sin)
__BATCHJIT_DOUBLE(sinh) __BATCHJIT_DOUBLE(sqrt) __BATCHJIT_DOUBLE(tan) __BATCHJIT_DOUBLE(tanh)
__BATCHJIT_DOUBLE(tgamma) __BATCHJIT_DOUBLE(trunc)
__BATCHJIT_PROMOTE(bool, isfinite) __BATCHJIT_PROMOTE(bool, isinf) __BATCHJIT_PROMOTE(bool, isnan)
__BATCHJIT_PROMOTE(bool, signbit) __BATCHJIT_PROMOTE(int, ilogb) __BATCHJIT_PROMOTE(long, lrint)
__BATCHJIT_PROMOTE(long, lround) __BATCHJIT_PROMOTE(long long, llrint)
__BATCHJIT_PROMOTE(long long, llround)
__BATCHJIT_PROMOTE_FIRST(frexp, int*) __BATCHJIT_PROMOTE_FIRST(ldexp, int)
__BATCHJIT_PROMOTE_FIRST(scalbn, int) __BATCHJIT_PROMOTE_FIRST(scalbln, long)

#undef __BATCHJIT_PROMOTE
#undef __BATCHJIT_DOUBLE
#undef __BATCHJIT_PROMOTE_FIRST
