// The arithmetic of uint8 by int8, for all.h, on CPUs with products of bytes.
#pragma once

#ifndef BYTE_DEPTH
#define BYTE_DEPTH 4
NNK_INLINE vi32 load_bytes(const void *from) { return vi_load(from); }
NNK_INLINE vi32 broadcast_bytes(const void *from) { return broadcast_lane(from); }
#endif

#define NAMED(name) name##_bytes
#define REAL 0
#define SUMS vi32
#define UNIT BYTE_DEPTH
#ifdef OWN_BYTE_PRODUCTS
#define ADD_PRODUCTS add_byte_products
#endif
#include "kernels/conv/templates/multiply.h"
#undef ADD_PRODUCTS
// These build on it.
#include "kernels/conv/templates/inner.h"
#include "kernels/conv/templates/narrow.h"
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
    .depth = BYTE_DEPTH,
    .weight_size = 1,
    .centre = BYTE_CENTRE,
    .cycles = 0.5,
    .pack_inputs = pack_bytes,
    .multiply = multiply_bytes,
    .sweep = sweep_bytes,
    .sweep_into = EPILOGUES ? sweep_into_bytes : NULL,
#ifdef NNK_HAS_PERMUTE
    .narrow = narrow_bytes,
#endif
    .inner = inner_bytes,
#ifdef QUADS
    .blocks = blocks_bytes,
#endif
};
