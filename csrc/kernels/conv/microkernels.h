// The inner loops of convolution, which each instruction set provides (templates/all.h writes
// them). The algorithms around them are compiled once. Strides and shifts are in bytes.
//
// A tile is the sums that are held in registers: a few pixels by one panel of output channels. An
// iteration is one turn of the loop that makes them, and adds `depth` products to each.
#pragma once

#include "kernels/chain.h"
#include "kernels/dispatch.h"
#include "kernels/tile.h"
#include "kernels/tuning.h"

enum {
  // Output channels are computed a block at a time, or a panel if that is wider. Their sums, float
  // or int32, wait in the workspace until `finish` stores them.
  NNK_BLOCK = 32,
  NNK_WIDEST_BLOCK = 64,
  NNK_BLOCK_BYTES = 4 * NNK_BLOCK,
  NNK_MOST_PIXELS = 8,   // that any microkernel holds in registers
  NNK_FEW_CHANNELS = 4,  // the most that `inner` takes
  NNK_SLACK = 64,        // how far a microkernel may overrun a buffer that the algorithm owns
};

typedef struct nnk_sum_bounds {
  float low, high;
} nnk_sum_bounds;

// Which bounds are tighter than the output's type, and so worth an instruction.
typedef enum nnk_clamps { NNK_CLAMPS_NOTHING, NNK_CLAMPS_LOW, NNK_CLAMPS_BOTH } nnk_clamps;

// How scaled sums become stored results.
typedef struct nnk_ending {
  nnk_dtype dtype;
  int32_t zero_point;
  nnk_sum_bounds bounds;
  nnk_clamps clamps;
  int32_t zero_words, low_bytes, high_bytes;  // for NNK_U8: those values, repeated to fill a lane
} nnk_ending;

// Copies `pixels` pixels into the workspace, in the form that an arithmetic multiplies.
typedef struct nnk_pack_args {
  const unsigned char *from, *below;  // only `pair` reads the second row
  ptrdiff_t from_stride, below_stride;
  unsigned char *to;
  ptrdiff_t to_stride;
  int64_t pixels, channels;
  nnk_dtype dtype;  // of the source
} nnk_pack_args;

enum { NNK_BUNDLE = 4 };

// Where each iteration of a sum finds its input. After the first `singles`, iterations come in
// bundles whose inputs lie side by side.
typedef struct nnk_iterations {
  const int32_t *offsets;
  int64_t count, singles;
  bool symmetric;  // the weights are bytes, and none is -128
} nnk_iterations;

// A panel's weights are read once for each tile of pixels, and only the first pass would miss the
// cache. Fetching the next panel evenly over all the passes keeps the memory busy throughout.
typedef struct nnk_fetcher {
  uintptr_t next;  // may run past the weights
  ptrdiff_t pace;
} nnk_fetcher;

static inline void nnk_fetch_next(nnk_fetcher *fetch) {
  __builtin_prefetch((const void *)fetch->next, 0, 2);
  fetch->next += (uintptr_t)fetch->pace;
}

extern const unsigned char nnk_no_bias[4 * NNK_WIDEST_BLOCK];

// to[p][c] = bias[c] + sum over s of dot(from[p] + offsets[s], weights[s][c]), for one panel of
// output channels. Both arrays of pointers repeat their last entry NNK_MOST_PIXELS times.
typedef struct nnk_multiply_args {
  const unsigned char *const *from;
  unsigned char *const *to;
  ptrdiff_t from_shift, to_shift;  // added to each pointer
  int64_t pixels;
  nnk_iterations iterations;
  const unsigned char *weights;
  ptrdiff_t ahead;  // to the weights of the next call, which are worth fetching now; or 0

  int vectors;  // the panel's width
  const void *bias;
  const nnk_sum_bounds *bounds;  // or NULL; only for floats
} nnk_multiply_args;

// The same sums for rows of at least NNK_MOST_PIXELS evenly spaced pixels, finished and stored.
// The output is NNK_F32, or NNK_U8 if the sums are integers and their scales shrink.
typedef struct nnk_sweep_args {
  const unsigned char *from;
  unsigned char *to;
  ptrdiff_t from_stride, from_row_stride, to_stride, to_row_stride;
  int64_t rows, pixels;
  nnk_iterations iterations;
  const unsigned char *weights;
  ptrdiff_t ahead;
  int vectors, channels;  // the panel's width, and what is stored: part of its last vector or all
  const unsigned char *bias;
  const float *scale;
  nnk_ending ending;
} nnk_sweep_args;

// to[p][c] = bias[c] + sum over r, k of dot(rows[r][p][k][c], weights[r][k][c]), along one row of
// outputs. Integer sums are of one block at most, and lie NNK_BLOCK_BYTES apart.
typedef struct nnk_depthwise_args {
  const unsigned char *const *rows;
  int64_t row_count, taps;  // in a row; either may be 0
  ptrdiff_t from_stride, tap_stride;
  const unsigned char *weights;
  ptrdiff_t weights_stride, weights_row_stride;
  const unsigned char *bias;
  unsigned char *to;
  ptrdiff_t to_stride;
  int64_t pixels, channels;      // at least one vector of channels
  const nnk_sum_bounds *bounds;  // or NULL; only for floats
} nnk_depthwise_args;

enum { NNK_STRIP_ROWS = 16, NNK_MOST_WINDOW_ROWS = 64, NNK_STRIP_LEAST_PIXELS = 5 };

// One row of a strip's outputs, and those rows of their windows that are not padding.
typedef struct nnk_strip_row {
  const unsigned char *from[NNK_MOST_WINDOW_ROWS];
  int64_t count;
  const unsigned char *weights;  // for the first of those
  unsigned char *to;
} nnk_strip_row;

// Rows of a depthwise convolution of floats, read where they lie, finished and stored. Columns
// count from the first output's first tap, and those outside `inside` are padding: at most taps / 2
// of them at either end.
typedef struct nnk_strip_args {
  const nnk_strip_row *rows;
  int64_t height, pixels, channels;  // at least NNK_STRIP_LEAST_PIXELS, and one vector
  int taps, spacing;  // columns in a window; and between two, which is 1 or, at 3 or 5 taps, 2
  nnk_span inside;
  ptrdiff_t from_shift, to_shift;  // from a row's pointers to column 0, and to the first output
  ptrdiff_t from_stride, to_stride, weights_stride;
  const unsigned char *bias;
  nnk_ending ending;
  const nnk_links *chain;  // or NULL. Its operands are the same for every pixel.
} nnk_strip_args;

// One row of a convolution whose groups are narrower than a vector, three taps wide, for one vector
// of channels. Columns count as in a strip, but any number may be padding.
typedef struct nnk_narrow_args {
  const unsigned char *rows[NNK_MOST_WINDOW_ROWS];  // NULL for padding
  int64_t row_count, pixels;
  int group, spacing;  // a power of two; 1 or 2
  int inputs;          // the channels that may be read
  nnk_span outputs;    // and those to store; `to` is the first of these
  nnk_span inside;
  int32_t blank;  // a lane of padding
  unsigned char *to;
  ptrdiff_t from_shift, from_stride, to_stride, weights_stride;
  const unsigned char *bias, *weights;  // [ky][iteration][kx][channel]
  const float *scale;
  nnk_ending ending;
} nnk_narrow_args;

enum {
  NNK_BLOCK_COLUMNS = 4,
  NNK_REAL_BLOCK_VECTORS = 10,
  NNK_WORD_BLOCK_VECTORS = 16,
  NNK_QUAD_BLOCK_VECTORS = 8
};

// Two rows of a 3x3 depthwise convolution at stride 1, from four rows of floats or uint8, finished
// and stored as in a sweep.
typedef struct nnk_blocks_args {
  const unsigned char *rows[4];
  unsigned char *to[2];
  ptrdiff_t from_stride, to_stride;
  int64_t pixels, channels;  // at least NNK_BLOCK_COLUMNS, and one vector; two for bytes
  // Only for floats: 1 if the first, or the last, column of inputs is padding. `rows` start after
  // it.
  int before, after;
  const unsigned char *weights;
  nnk_ending ending;
} nnk_blocks_args;

enum { NNK_WINOGRAD_MOST_SIDE = 6 };

// Takes a row of overlapping tiles, of floats or uint8, to to[tile][position][channel].
typedef struct nnk_spread_args {
  const unsigned char *rows[NNK_WINOGRAD_MOST_SIDE];
  ptrdiff_t from_stride;
  unsigned char *to;
  ptrdiff_t position_stride, tile_stride;
  int64_t tiles, bytes;  // of a position: at least one vector, and the last moves back
} nnk_spread_args;

// Finds the wild ones in a row of float tiles: those with a NaN or an infinity, or with a window so
// faint beside the rest of the tile that the tile's rounding errors would swamp it.
typedef struct nnk_screen_args {
  const nnk_spread_args *tiles;
  int64_t channels;
  int64_t rows, columns;  // of the outputs that are wanted, from the first tile's corner
  bool *wild;             // for each tile
} nnk_screen_args;

// Takes plain weights [tap][real] to one column of their transform, to[y][real].
typedef struct nnk_weigh_args {
  const float *plain;
  float *to;
  int64_t count;  // of reals, in whole vectors
  float across[3], down[NNK_WINOGRAD_MOST_SIDE][3];
  int side;
} nnk_weigh_args;

// Where a row of whole tiles is finished and stored, as in a sweep.
typedef struct nnk_gathered {
  unsigned char *rows[4];  // NULL from the first that is not wanted
  ptrdiff_t stride;
  const float *scale;
  nnk_ending ending;
} nnk_gathered;

// Takes products[tile][position][block] back to a row of tiles of sums, or of results.
typedef struct nnk_gather_args {
  const unsigned char *products;
  unsigned char *sums;
  ptrdiff_t block_bytes, row_stride;
  int64_t tiles, channels;
  const unsigned char *bias;    // NULL adds to the sums that are there
  const nnk_gathered *results;  // NULL for sums
} nnk_gather_args;

// sums[p][c] += segment[p][c] & mask, in int32 that may wrap. Works in whole vectors of channels.
typedef struct nnk_floor_args {
  const unsigned char *segment;
  unsigned char *sums;
  ptrdiff_t stride;  // of both
  int64_t pixels, channels;
  const unsigned char *bias;  // what the sums start from, or NULL to add to those that are there
  int32_t mask;
} nnk_floor_args;

// Scales, rounds, clamps and stores rows of one block's sums.
typedef struct nnk_finish_args {
  const unsigned char *sums;
  bool real_sums;
  const float *scale;  // or NULL, for real sums and a float result
  unsigned char *to;
  ptrdiff_t to_stride, to_row_stride, sums_stride, sums_row_stride;
  int64_t rows, pixels, channels;
  nnk_ending ending;
} nnk_finish_args;

typedef struct nnk_winograd_transforms {
  void (*spread)(const nnk_spread_args *args);
  void (*gather)(const nnk_gather_args *args);
  void (*screen)(const nnk_screen_args *args);  // only for reals
  void (*weigh)(const nnk_weigh_args *args);    // likewise
} nnk_winograd_transforms;

// One way of multiplying. A 32-bit lane of sums takes in `depth` products at each iteration.
typedef struct nnk_arithmetic {
  int size, depth;  // an input's bytes; its bytes times `depth` are a "unit"
  int weight_size;
  int centre;     // what `pack_inputs` takes off a uint8 input
  double cycles;  // to add one iteration to one vector of sums
  void (*pack_inputs)(const nnk_pack_args *args);
  void (*multiply)(const nnk_multiply_args *args);
  void (*sweep)(const nnk_sweep_args *args);  // may be NULL
  // A sweep of one row of floats in whole vectors, which go through a chain instead of to `to`.
  // It may be NULL.
  void (*sweep_into)(const nnk_sweep_args *args, const nnk_links *chain);
  void (*blocks)(const nnk_blocks_args *args);  // may be NULL
  void (*narrow)(const nnk_narrow_args *args);  // may be NULL
  // `multiply` with a whole vector of inputs at each iteration, and a vector of weights for each of
  // a few channels. It takes no shifts or bounds, and may be NULL.
  void (*inner)(const nnk_multiply_args *args);
  // Only reals and words have the rest. `pair` packs for `depthwise`: a unit holds one channel of
  // `depth` rows, with nothing taken off.
  void (*pair)(const nnk_pack_args *args);
  void (*depthwise)(const nnk_depthwise_args *args);
  nnk_winograd_transforms winograd[2];  // for tiles of 2x2 and 4x4 outputs
} nnk_arithmetic;

typedef struct nnk_microkernels {
  int lanes;
  int pixels, panel, sums;  // the most pixels, channels and vectors of sums in a tile
  int cached_bytes;         // of Winograd weights that stay in the L2 cache of any such CPU
  const nnk_arithmetic *reals, *words;  // float32 and int16
  const nnk_arithmetic *bytes;          // uint8 by int8; NULL if words are as fast
  const nnk_arithmetic *compact;        // words by int8, widened as they are loaded; or NULL
  void (*pack_unchanged)(const nnk_pack_args *args);  // any type, as it is
  void (*strips)(const nnk_strip_args *args);         // may be NULL
  void (*add_floored)(const nnk_floor_args *args);
  void (*finish)(const nnk_finish_args *args);
  // Whether scaling leaves every int32 sum within that type's range. Reads whole vectors.
  bool (*scales_shrink)(const float *scale, int64_t channels);
} nnk_microkernels;

static inline const nnk_microkernels *nnk_microkernels_for(nnk_isa isa) {
  return nnk_kernels_by_isa[isa]->conv;
}

// For a layer of so many output channels.
static inline int64_t nnk_block_for(const nnk_microkernels *kernels, int64_t channels) {
  return channels > NNK_BLOCK ? nnk_max(kernels->panel, NNK_BLOCK) : NNK_BLOCK;
}
static inline int64_t nnk_pixels_in_tile(const nnk_microkernels *kernels, int64_t channels) {
  int64_t vectors = nnk_ceil_div(nnk_min(channels, kernels->panel), kernels->lanes);
  return nnk_min(kernels->pixels, kernels->sums / vectors);
}
