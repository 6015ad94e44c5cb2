// Writes MICROKERNELS, one instruction set's nnk_microkernels. The including file has included its
// vector layer, and defined what follows.
//
// The tile of sums:
//   PIXELS, VECTORS   its size, which must fit in registers; VECTORS is 2 or 4
//   MOST_SUMS         optional: if fewer vectors than that fit, wide panels have fewer pixels
//   CACHED_BYTES      optional: for CPUs with more than 512 KB of L2 cache
//   EPILOGUES         optional: 0 leaves out the sweeps into an epilogue, whose code is large
//
// Products of int16, or "words" (words.h):
//   WORD_DEPTH        how many dot_words adds to a lane: 1 or 2
//   WORD_CYCLES       what dot_words costs, when a float multiply-add costs half a cycle
//   dot_words         and, at a depth of 1, load_words and broadcast_words. PORTABLE_WORDS asks
//                     for all three in plain C.
//   pair_u8           at a depth of 2: a vector whose lanes each hold a byte of two rows, as words.
//                     Such a set also includes x86/conv_requantize.h.
//
// Optionally, one way to take int8 weights as they are:
//   BYTE_CENTRE, dot_bytes         dot products of four bytes (bytes.h). The centre is 0 if they
//                                  take unsigned inputs, and 128 if signed. QUADS adds
//                                  x86/conv_quads.h. With a BYTE_DEPTH of 2 they are of two bytes,
//                                  and the set also defines load_bytes and broadcast_bytes.
//   COMPACT_WEIGHTS, load_compact  a load that widens them cheaply (compact.h)
//
// Optionally, faster parts of its own, each announced by a macro:
//   OWN_WIDEN             widen, in pack.h
//   OWN_COPY_PART         copy_part, in store.h
//   OWN_REQUANTIZE        requantize_4, in finish.h
//   OWN_FULL_TILES        full_tile_reals and the like, for sum_tile in multiply.h
//   OWN_BYTE_PRODUCTS     add_byte_products, the loop of sum_tile for bytes
//   OWN_DOT_STORED_WORDS  dot_stored_words, in words.h
//   OWN_MULTIPLY_WORDS    the name of a whole `multiply` for words, which then have no sweep
//   OWN_DEPTHWISE_WORDS   the name of a whole `depthwise` for words
#pragma once

#include <math.h>

#include "kernels/conv/microkernels.h"

// ---- Defaults, and sizes that follow from the tile

#ifndef CACHED_BYTES
#define CACHED_BYTES NNK_WINOGRAD_CACHED_BYTES
#endif
#ifndef EPILOGUES
#define EPILOGUES 1
#endif
#ifndef MOST_SUMS
#define MOST_SUMS (PIXELS * VECTORS)
#endif

#define WIDEST_BLOCK (VECTORS * NNK_LANES > NNK_BLOCK ? NNK_WIDEST_BLOCK : NNK_BLOCK)
// The pixels in a tile whose panel is so many vectors wide.
#define TILE_PIXELS(vectors) (PIXELS * (vectors) > MOST_SUMS ? MOST_SUMS / (vectors) : PIXELS)
#define SWEEP_PIXELS TILE_PIXELS

// ---- What every arithmetic shares

typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES), may_alias, aligned(1)));

// Four bytes, in every lane.
NNK_INLINE vi32 broadcast_lane(const void *from) {
  int32_t lane = 0;
  memcpy(&lane, from, sizeof lane);
  return vi_splat(lane);
}

#include "kernels/conv/templates/finish.h"
#include "kernels/conv/templates/pack.h"
#include "kernels/conv/templates/prefetch.h"
#include "kernels/conv/templates/registers.h"
#include "kernels/conv/templates/screen.h"
#include "kernels/conv/templates/store.h"
#include "kernels/rows/links.h"

// ---- The arithmetics
//
// C has no generics, so the loops in multiply.h, sweep.h, inner.h, narrow.h, depthwise.h and
// winograd.h are included once for each arithmetic, whose own file first defines
//
//   NAMED(name)       name_reals, name_words, ...
//   REAL              1 for floats, and otherwise 0
//   SUMS              the type of a vector of sums, and of operands
//   UNIT              the bytes of weights that a lane takes at each iteration
//   NAMED(load)       a vector of weights
//   NAMED(broadcast)  one pixel's inputs for an iteration, in every lane
//   NAMED(dot)        sums + inputs * weights

#include "kernels/conv/templates/reals.h"
#include "kernels/conv/templates/words.h"
#if NNK_LANES > 1
#include "kernels/conv/templates/strips.h"
#endif
// These build on words.
#ifdef BYTE_CENTRE
#include "kernels/conv/templates/bytes.h"
#endif
#ifdef COMPACT_WEIGHTS
#include "kernels/conv/templates/compact.h"
#endif

static const nnk_microkernels MICROKERNELS = {
    .lanes = NNK_LANES,
    .pixels = PIXELS,
    .panel = VECTORS * NNK_LANES,
    .sums = MOST_SUMS,
    .cached_bytes = CACHED_BYTES,
    .reals = &REALS,
    .words = &WORDS,
#ifdef BYTE_CENTRE
    .bytes = &BYTES,
#endif
#ifdef COMPACT_WEIGHTS
    .compact = &COMPACT,
#endif
    .pack_unchanged = pack_unchanged,
#if NNK_LANES > 1
    .strips = strips,
#endif
    .add_floored = add_floored,
    .finish = finish,
    .scales_shrink = scales_shrink,
};
