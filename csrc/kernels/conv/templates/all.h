// Writes one instruction set's nnk_microkernels. Its file includes the vector layer and defines
//
//   PIXELS, VECTORS   the tile of sums that fits in registers; VECTORS is 2 or 4
//   MOST_SUMS         if fewer vectors than that fit: wide panels then have fewer pixels
//   CACHED_BYTES      if its CPUs have more than 512 KB of L2 cache
//   WORD_DEPTH        the int16 products that dot_words adds to a lane: 1 or 2
//   WORD_CYCLES       what dot_words costs, when a float multiply-add costs half a cycle
//   load_words, broadcast_words, dot_words, unless PORTABLE_WORDS asks for those in plain C
//   BYTE_CENTRE, dot_bytes, if there are dot products of four bytes. The centre is 0 if they take
//                     unsigned inputs, and 128 if signed.
//   COMPACT_WEIGHTS, load_compact, if it has none of those and can widen int8 weights cheaply
//   SLIDES            if loads are scarce, and there are 32 registers
//   QUADS             on AVX-512 alone: for kernels/x86/conv_quads.h
//   MATCHED_PIXELS    on AVX2 alone: the pixels in a tile of kernels/x86/conv_matched.h
//   pair_u8           if WORD_DEPTH is 2: a vector whose lanes each hold a byte of two rows, as
//                     words. It then also has requantize_4 in the two steps of conv_requantize.h.
//
// With OWN_WIDEN, OWN_COPY_PART, OWN_REQUANTIZE, OWN_DOT_STORED_WORDS, OWN_FULL_TILES or
// OWN_MULTIPLY_WORDS it may replace those parts by faster ones.
#pragma once

#include <math.h>

#include "kernels/conv/microkernels.h"

enum { VECTOR_BYTES = 4 * NNK_LANES, CACHE_LINE = 64 };

#define WIDEST_BLOCK (VECTORS * NNK_LANES > NNK_BLOCK ? NNK_WIDEST_BLOCK : NNK_BLOCK)
#ifndef CACHED_BYTES
#define CACHED_BYTES (160 << 10)
#endif
#ifndef MOST_SUMS
#define MOST_SUMS (PIXELS * VECTORS)
#endif
#define TILE_PIXELS(vectors) (PIXELS * (vectors) > MOST_SUMS ? MOST_SUMS / (vectors) : PIXELS)

typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

NNK_INLINE vf32 clamp_reals(vf32 value, nnk_sum_bounds bounds) {
  return vf_min(vf_splat(bounds.high), vf_max(vf_splat(bounds.low), value));
}

NNK_INLINE vi32 broadcast_lane(const void *from) {
  int32_t lane = 0;
  memcpy(&lane, from, sizeof lane);
  return vi_splat(lane);
}

// Left to themselves, compilers reload an operand for each use, and work out every address of an
// unrolled loop beforehand, in more registers than there are.
#if NNK_BUILD_X86 && NNK_LANES > 1 && !defined(NNK_SIMDE)
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#define PIN(vector) __asm__ volatile("" : "+v"(vector))
#else
#define KEEP_IN_REGISTER(vector) (void)(vector)
#define PIN(vector) (void)(vector)
#endif

NNK_INLINE const unsigned char *opaque(const unsigned char *pointer) {
  __asm__("" : "+r"(pointer));
  return pointer;
}

// What is read through the result is loaded here, and takes up no registers before.
NNK_INLINE const void *afresh(const void *pointer) {
  __asm__ volatile("" : "+r"(pointer));
  return pointer;
}

NNK_INLINE nnk_fetcher start_fetching(const nnk_multiply_job *job, int step_bytes) {
  int passes = ((int)job->pixels - 1) / TILE_PIXELS(VECTORS) + 1;
  return (nnk_fetcher){(uintptr_t)job->weights + (uintptr_t)job->ahead,
                       (step_bytes + passes - 1) / passes};
}

NNK_INLINE void fetch_next(nnk_fetcher *fetch) {
  __builtin_prefetch((const void *)fetch->next, 0, 2);
  fetch->next += (uintptr_t)fetch->pace;
}

// A sweep fetches its share of the next panel before each tile.
NNK_INLINE nnk_fetcher start_sweeping(const nnk_sweep_job *job, int64_t panel_bytes, int pixels) {
  int tiles = job->ahead ? (int)job->rows * ((int)job->pixels / pixels) : 0;
  return (nnk_fetcher){(uintptr_t)job->weights + (uintptr_t)job->ahead,
                       tiles ? (int)panel_bytes / tiles + 1 : 0};
}

NNK_INLINE void fetch_lines(nnk_fetcher *fetch) {
  for (ptrdiff_t at = 0; at < fetch->pace; at += CACHE_LINE)
    __builtin_prefetch((const void *)(fetch->next + (uintptr_t)at), 0, 2);
  fetch->next += (uintptr_t)fetch->pace;
}

#include "kernels/conv/templates/finish.h"
#include "kernels/conv/templates/screen.h"
#include "kernels/conv/templates/stage.h"
// This builds on them.
#include "kernels/conv/templates/store.h"

// Each arithmetic defines, for the templates:
//   NAMED(name)      name_reals, ...
//   REAL             whether it is the float one
//   UNIT             bytes of an operand in one lane
//   SWEEP_PIXELS     the pixels in a sweep's tile of so many vectors
//   SUMS             the type of a vector of sums, and of operands
//   NAMED(load), NAMED(broadcast), NAMED(dot)

NNK_INLINE vf32 load_reals(const void *from) { return vf_load(from); }
NNK_INLINE vf32 broadcast_reals(const void *from) { return vf_splat(*(const float *)from); }
NNK_INLINE vf32 dot_reals(vf32 sums, vf32 a, vf32 b) { return vf_madd(a, b, sums); }

#define SWEEP_PIXELS TILE_PIXELS
#define NAMED(name) name##_reals
#define REAL 1
#define UNIT 4
#define SUMS vf32
#include "kernels/conv/templates/multiply.h"
// These build on it.
#include "kernels/conv/templates/depthwise.h"
#include "kernels/conv/templates/inner.h"
#include "kernels/conv/templates/sweep.h"
#include "kernels/conv/templates/winograd.h"
#undef NAMED
#undef REAL
#undef UNIT
#undef SUMS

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

#include "kernels/conv/templates/blocks.h"

#define NAMED(name) name##_words
#define REAL 0
#define UNIT (2 * WORD_DEPTH)
#define SUMS vi32
#include "kernels/conv/templates/multiply.h"
// These build on it.
#include "kernels/conv/templates/depthwise.h"
#include "kernels/conv/templates/inner.h"
#include "kernels/conv/templates/sweep.h"
#include "kernels/conv/templates/winograd.h"
#ifdef SLIDES
#include "kernels/conv/templates/slide.h"
#define SLIDE(kind) slide_##kind
#else
#define SLIDE(kind) NULL
#endif
#undef NAMED
#undef UNIT

#ifdef BYTE_CENTRE
NNK_INLINE vi32 load_bytes(const void *from) { return vi_load(from); }
NNK_INLINE vi32 broadcast_bytes(const void *from) { return broadcast_lane(from); }

#define NAMED(name) name##_bytes
#define UNIT 4
#include "kernels/conv/templates/multiply.h"
// These build on it.
#include "kernels/conv/templates/inner.h"
#include "kernels/conv/templates/sweep.h"
#ifdef SLIDES
#include "kernels/conv/templates/slide.h"
#endif
#ifdef QUADS
#include "kernels/x86/conv_quads.h"
#endif
#elif defined(COMPACT_WEIGHTS)
#define broadcast_compact broadcast_words
#define dot_compact dot_words
#define NAMED(name) name##_compact
#define UNIT WORD_DEPTH
#include "kernels/conv/templates/multiply.h"
#endif

#ifdef MATCHED_PIXELS
#undef NAMED
#undef SWEEP_PIXELS
#define NAMED(name) name##_matched
#define SWEEP_PIXELS(vectors) MATCHED_PIXELS
#include "kernels/x86/conv_matched.h"
// This builds on it.
#include "kernels/conv/templates/sweep.h"
#endif

#if NNK_LANES > 1
#define INNER(kind) inner_##kind
#else
#define INNER(kind) NULL
#endif

#ifdef OWN_MULTIPLY_WORDS
#define SWEEP_WORDS NULL
#else
#define OWN_MULTIPLY_WORDS multiply_words
#define SWEEP_WORDS sweep_words
#endif

const nnk_microkernels NNK_VECTOR_NAME(nnk_microkernels) = {
    .lanes = NNK_LANES,
    .pixels = PIXELS,
    .panel = VECTORS * NNK_LANES,
    .sums = MOST_SUMS,
    .cached_bytes = CACHED_BYTES,
    .reals = {.size = 4,
              .depth = 1,
              .weight_size = 4,
              .cycles = 0.5,
              .stage = stage_reals,
              .multiply = multiply_reals,
              .sweep = sweep_reals,
              .inner = INNER(reals),
              .pair = stage_reals,
              .depthwise = depthwise_reals,
              .blocks = blocks_reals,
              .winograd = {{spread_2_reals, gather_2_reals, screen_2},
                           {spread_4_reals, gather_4_reals, screen_4}}},
    .words = {.size = 2,
              .depth = WORD_DEPTH,
              .weight_size = 2,
              .centre = 128,
              .cycles = WORD_CYCLES,
              .stage = stage_words,
              .multiply = OWN_MULTIPLY_WORDS,
              .sweep = SWEEP_WORDS,
              .slide = SLIDE(words),
              .inner = INNER(words),
              .pair = pair_words,
              .depthwise = depthwise_words,
              .blocks = BLOCKS_WORDS,
              .winograd = {{spread_2_words, gather_2_words}, {spread_4_words, gather_4_words}}},
#ifdef BYTE_CENTRE
    .bytes = {.size = 1,
              .depth = 4,
              .weight_size = 1,
              .centre = BYTE_CENTRE,
              .cycles = 0.5,
              .stage = stage_bytes,
              .multiply = multiply_bytes,
              .sweep = sweep_bytes,
              .slide = SLIDE(bytes),
#ifdef QUADS
              .blocks = blocks_bytes,
#endif
              .inner = INNER(bytes)},
#elif defined(COMPACT_WEIGHTS)
    .compact = {.size = 2,
                .depth = WORD_DEPTH,
                .weight_size = 1,
                .centre = 128,
                .cycles = WORD_CYCLES,
                .stage = stage_words,
                .multiply = multiply_compact},
#endif
#ifdef MATCHED_PIXELS
    .sweep_matched = sweep_matched,
#endif
    .finish = finish,
    .scales_shrink = scales_shrink,
};
