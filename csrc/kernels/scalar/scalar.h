// The vector layer (kernels/vector/vector.h) in plain C, with one lane.
#pragma once

#include <math.h>

#define NNK_LANES 1
#define NNK_VECTOR_REGISTERS 16
#define NNK_VECTOR_NAME(name) name##_scalar
#define NNK_TARGET

#include "kernels/vector/portable.h"

NNK_INLINE vf32 vf_madd(vf32 a, vf32 b, vf32 c) { return a * b + c; }
NNK_INLINE vf32 vf_sqrt(vf32 a) { return sqrtf(a); }
NNK_INLINE vi32 vf_round(vf32 a) { return vf_round_by_adding(a); }
NNK_INLINE bool vi_any(vi32 mask) { return mask != 0; }
