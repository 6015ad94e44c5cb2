// The arithmetic of int16, for all.h. It takes any integers, as packing widens bytes.
#pragma once

#ifdef PORTABLE_WORDS
NNK_INLINE vi32 load_words(const void *from) { return vi_load_i16(from); }
NNK_INLINE vi32 broadcast_words(const void *from) { return vi_splat(*(const int16_t *)from); }
NNK_INLINE vi32 dot_words(vi32 sums, vi32 a, vi32 b) { return (vi32)((vu32)sums + (vu32)(a * b)); }
#elif WORD_DEPTH == 2
NNK_INLINE vi32 load_words(const void *from) { return vi_load(from); }
NNK_INLINE vi32 broadcast_words(const void *from) { return broadcast_lane(from); }
#endif

#ifndef OWN_DOT_STORED_WORDS
NNK_INLINE vi32 dot_stored_words(vi32 sums, vi32 a, const void *b) {
  return dot_words(sums, a, load_words(b));
}
#endif

#if WORD_DEPTH == 2
#include "kernels/conv/templates/word_blocks.h"
#endif

#define NAMED(name) name##_words
#define REAL 0
#define SUMS vi32
#define UNIT (2 * WORD_DEPTH)
#include "kernels/conv/templates/multiply.h"
// These build on it.
#ifndef OWN_DEPTHWISE_WORDS
#define OWN_DEPTHWISE_WORDS depthwise_words
#include "kernels/conv/templates/depthwise.h"
#endif
#include "kernels/conv/templates/inner.h"
#include "kernels/conv/templates/sweep.h"
#include "kernels/conv/templates/winograd.h"
#undef NAMED
#undef REAL
#undef SUMS
#undef UNIT

static const nnk_arithmetic WORDS = {
    .size = 2,
    .depth = WORD_DEPTH,
    .weight_size = 2,
    .centre = 128,
    .cycles = WORD_CYCLES,
    .pack_inputs = pack_words,
#ifdef OWN_MULTIPLY_WORDS
    .multiply = OWN_MULTIPLY_WORDS,
#else
    .multiply = multiply_words,
    .sweep = sweep_words,
    .sweep_into = EPILOGUES ? sweep_into_words : NULL,
#endif
#if NNK_LANES > 1
    .inner = inner_words,
#endif
    .pair = pair_words,
    .depthwise = OWN_DEPTHWISE_WORDS,
#if WORD_DEPTH == 2
    .blocks = blocks_words,
#endif
    .winograd = {{spread_2_words, gather_2_words}, {spread_4_words, gather_4_words}},
};
