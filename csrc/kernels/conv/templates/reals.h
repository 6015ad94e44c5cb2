// The arithmetic of float32, for all.h.
#pragma once

NNK_INLINE vf32 load_reals(const void *from) { return vf_load(from); }
NNK_INLINE vf32 broadcast_reals(const void *from) { return vf_splat(*(const float *)from); }
NNK_INLINE vf32 dot_reals(vf32 sums, vf32 a, vf32 b) { return vf_madd(a, b, sums); }

#include "kernels/conv/templates/real_blocks.h"

#define NAMED(name) name##_reals
#define REAL 1
#define SUMS vf32
#define UNIT 4
#include "kernels/conv/templates/multiply.h"
// These build on it.
#include "kernels/conv/templates/depthwise.h"
#include "kernels/conv/templates/inner.h"
#include "kernels/conv/templates/narrow.h"
#include "kernels/conv/templates/sweep.h"
#include "kernels/conv/templates/winograd.h"
#undef NAMED
#undef REAL
#undef SUMS
#undef UNIT

static const nnk_arithmetic REALS = {
    .size = 4,
    .depth = 1,
    .weight_size = 4,
    .cycles = 0.5,
    .pack_inputs = pack_unchanged,
    .multiply = multiply_reals,
    .sweep = sweep_reals,
    .sweep_into = EPILOGUES ? sweep_into_reals : NULL,
#ifdef NNK_HAS_PERMUTE
    .narrow = narrow_reals,
#endif
#if NNK_LANES > 1
    .inner = inner_reals,
#endif
    .pair = pack_unchanged,
    .depthwise = depthwise_reals,
    .blocks = blocks_reals,
    .winograd = {{spread_2_reals, gather_2_reals, screen_2, weigh_2},
                 {spread_4_reals, gather_4_reals, screen_4, weigh_4}},
};
