// NEON with the dot-product extension of Armv8.2.
#pragma once

#include "kernels/vector/vector.h"

#if NNK_BUILD_NEON
#define NNK_VECTOR_NAME(name) name##_neon_dot
#ifdef __clang__
#define NNK_TARGET __attribute__((target("dotprod")))
#else
#define NNK_TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif

#include "kernels/arm/neon.h"

// Adds to each lane of `sum` the four products of that lane's bytes, signed in both operands.
NNK_INLINE vi32 vi_dot_i8_i8(vi32 sum, vi32 a, vi32 b) {
  return vdotq_s32(sum, (int8x16_t)a, (int8x16_t)b);
}
#endif
