// The arithmetic of uint8 by int8, for all.h, on CPUs with dot products of four bytes.
#pragma once

NNK_INLINE vi32 load_bytes(const void *from) { return vi_load(from); }
NNK_INLINE vi32 broadcast_bytes(const void *from) { return broadcast_lane(from); }

#define NAMED(name) name##_bytes
#define REAL 0
#define SUMS vi32
#define UNIT 4
#include "kernels/conv/templates/multiply.h"
// These build on it.
#include "kernels/conv/templates/inner.h"
#include "kernels/conv/templates/sweep.h"
#undef NAMED
#undef REAL
#undef SUMS
#undef UNIT

#ifdef QUADS
#include "kernels/x86/conv_quads.h"
#endif

static const nnk_arithmetic BYTES = {
    .size = 1,
    .depth = 4,
    .weight_size = 1,
    .centre = BYTE_CENTRE,
    .cycles = 0.5,
    .pack_inputs = pack_bytes,
    .multiply = multiply_bytes,
    .sweep = sweep_bytes,
    .inner = inner_bytes,
#ifdef QUADS
    .blocks = blocks_bytes,
#endif
};
