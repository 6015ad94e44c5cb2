// The vector layer (kernels/vector/vector.h) on RISC-V's vector extension 1.0. Clang turns
// fixed-size vectors into register groups that hold them at 128 bits, and so at any greater length.
#pragma once

#include "kernels/vector/vector.h"

#if NNK_BUILD_RVV
#ifndef NNK_LANES  // a kernel may ask for 4, 8 or 16
#define NNK_LANES 8
#endif
#define NNK_VECTOR_REGISTERS (128 / NNK_LANES)
#define NNK_VECTOR_NAME(name) name##_rvv
#define NNK_TARGET __attribute__((target("arch=+v")))

#include "kernels/vector/portable.h"

NNK_INLINE vf32 vf_madd(vf32 a, vf32 b, vf32 c) { return __builtin_elementwise_fma(a, b, c); }
NNK_INLINE vf32 vf_sqrt(vf32 a) { return __builtin_elementwise_sqrt(a); }
// A cast would truncate with vfcvt.rtz, on which qemu 7.2 crashes.
NNK_INLINE vi32 vf_round(vf32 a) { return vf_round_by_adding(a); }
NNK_INLINE bool vi_any(vi32 mask) { return __builtin_reduce_or(mask) != 0; }
#endif
