// The arithmetic of words by int8 weights that are widened as they are loaded, for all.h. It halves
// the traffic of a matrix-vector product, which waits on memory.
#pragma once

NNK_INLINE vi32 broadcast_compact(const void *from) { return broadcast_words(from); }
NNK_INLINE vi32 dot_compact(vi32 sums, vi32 a, vi32 b) { return dot_words(sums, a, b); }

#define NAMED(name) name##_compact
#define REAL 0
#define SUMS vi32
#define UNIT WORD_DEPTH
#include "kernels/conv/templates/multiply.h"
#undef NAMED
#undef REAL
#undef SUMS
#undef UNIT

static const nnk_arithmetic COMPACT = {
    .size = 2,
    .depth = WORD_DEPTH,
    .weight_size = 1,
    .centre = 128,
    .cycles = WORD_CYCLES,
    .pack_inputs = pack_words,
    .multiply = multiply_compact,
};
