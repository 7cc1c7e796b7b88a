#pragma once
// `namespace std { template <> struct numeric_limits<Mine> ... }` needs templates that std itself
// declares. They are ambiguous with libcu++'s under `using namespace std`, so only a source that
// has failed for want of them gets them.
#include <cuda/std/limits>
#include <cuda/std/type_traits>
namespace std {
template <class _Tp> struct numeric_limits : ::cuda::std::numeric_limits<_Tp> {};
template <class _Tp> struct numeric_limits<const _Tp> : numeric_limits<_Tp> {};
template <class _Tp> struct numeric_limits<volatile _Tp> : numeric_limits<_Tp> {};
template <class _Tp> struct numeric_limits<const volatile _Tp> : numeric_limits<_Tp> {};

template <class _Tp> struct make_signed : ::cuda::std::make_signed<_Tp> {};
template <class _Tp> struct make_unsigned : ::cuda::std::make_unsigned<_Tp> {};
template <class _Tp> using make_signed_t = typename make_signed<_Tp>::type;
template <class _Tp> using make_unsigned_t = typename make_unsigned<_Tp>::type;

// As on the host, each trait follows a specialization of those that it is made from.
#if __cplusplus >= 201703L
#define __BATCHJIT_VALUE(name) template <class _Tp> inline constexpr bool name##_v = name<_Tp>::value;
#else
#define __BATCHJIT_VALUE(name)
#endif
#define __BATCHJIT_TRAIT(name, also) \
  template <class _Tp> \
  struct name : integral_constant<bool, ::cuda::std::name<_Tp>::value || also> {}; \
  __BATCHJIT_VALUE(name)
__BATCHJIT_TRAIT(is_integral, false)
__BATCHJIT_TRAIT(is_floating_point, false)
__BATCHJIT_TRAIT(is_arithmetic, is_integral<_Tp>::value || is_floating_point<_Tp>::value)
__BATCHJIT_TRAIT(is_fundamental, is_arithmetic<_Tp>::value)
__BATCHJIT_TRAIT(is_scalar, is_arithmetic<_Tp>::value)

template <class _Tp, bool = is_arithmetic<_Tp>::value> struct __batchjit_signed : false_type {};
template <class _Tp>
struct __batchjit_signed<_Tp, true> : integral_constant<bool, (_Tp(-1) < _Tp(0))> {};
__BATCHJIT_TRAIT(is_signed, __batchjit_signed<_Tp>::value)
__BATCHJIT_TRAIT(is_unsigned, (is_arithmetic<_Tp>::value && !is_signed<_Tp>::value))
#undef __BATCHJIT_TRAIT
#undef __BATCHJIT_VALUE
}
