// The vector layer (kernels/vector/vector.h) on AArch64's NEON.
#pragma once

#include "kernels/vector/vector.h"

#if NNK_BUILD_NEON
#include <arm_neon.h>

#define NNK_LANES 4
#define NNK_VECTOR_REGISTERS 32
#ifndef NNK_TARGET
#define NNK_VECTOR_NAME(name) name##_neon
#define NNK_TARGET
#endif

#include "kernels/vector/portable.h"

NNK_INLINE vf32 vf_madd(vf32 a, vf32 b, vf32 c) { return vfmaq_f32(c, a, b); }
NNK_INLINE vf32 vf_sqrt(vf32 a) { return vsqrtq_f32(a); }
NNK_INLINE vi32 vf_round(vf32 a) { return vcvtnq_s32_f32(a); }
NNK_INLINE bool vi_any(vi32 mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }
#endif
