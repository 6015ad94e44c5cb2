// The inner loops of map, pool, reduce, resample and copy. Those operations are plain C that cuts
// a tile into runs short enough for the L1 cache and hands them to these, which are compiled once
// for each instruction set from rows/template.h. Counts are in elements, strides in bytes.
#pragma once

#include "kernels/chain.h"
#include "kernels/expr.h"
#include "kernels/sampling.h"
#include "kernels/tuning.h"
#include "kernels/vector/vector.h"

enum {
  NNK_MAX_LANES = 16,
  NNK_MASKED_LANES = 16,  // the instruction set of so many loads part of a vector as fast as all
};

// Instructions that nnk_map_prepare makes out of an expression's.
enum {
  NNK_X_COPY = NNK_EXPR_OP_COUNT,
  NNK_X_MUL_ADD,    // a * b + c, rounded twice
  NNK_X_MUL_SUB,    // a * b - c
  NNK_X_ADD_CLAMP,  // clamp(a + b, k0, k1)
  NNK_X_SILU,       // a * sigmoid(a)
  NNK_X_ADD_F16,    // a + b, and then ROUND_F16
  NNK_X_MUL_F16,    // a * b, likewise
  NNK_X_QUICK_EXP,  // these four are those of rows/quick.h
  NNK_X_QUICK_SIGMOID,
  NNK_X_QUICK_SILU,
  NNK_X_QUICK_GELU,
  NNK_STEP_OP_COUNT,
};

// A chain has one of these only if its result is NNK_U8, and at most a sum or a product follows.
static inline bool nnk_is_exact_curve(int op) { return op == NNK_X_SILU || op == NNK_X_GELU; }

// A run of reals, or with a `stride` of 0 one real repeated over a group of vectors.
typedef struct nnk_reals {
  const float *data;
  ptrdiff_t stride;  // 0 or 1
} nnk_reals;

// `to` may be one of the arguments. CONST has no function.
typedef void nnk_step_fn(float *to, const nnk_reals *values, const nnk_expr_step *step,
                         int64_t count);

typedef enum nnk_fold {
  NNK_FOLD_SUM,
  NNK_FOLD_MAX,  // NaN if any value is; likewise the minimum
  NNK_FOLD_MIN,
  NNK_FOLD_SQUARES,  // the sum, and the sum of squares
} nnk_fold;

// `rows` by `count` runs, each of `width` contiguous elements.
typedef struct nnk_runs {
  const unsigned char *data;
  nnk_dtype dtype;  // NNK_F32, NNK_U8 or NNK_I16
  int64_t rows, count, width;
  ptrdiff_t row_stride, stride;
} nnk_runs;

enum { NNK_MAX_FOLDED_RUNS = 32768 };  // so that a sum of 16-bit values fits 32 bits

enum { NNK_MAX_SUM_BITS = 22 };  // rounding twice is harmless with two bits to spare

// Output i folds `taps` runs of `width` reals, `tap_stride` reals apart, from real i * stride on.
typedef struct nnk_slide {
  nnk_fold fold;  // a sum or maximum
  int64_t outputs, width, stride, taps, tap_stride;
} nnk_slide;

enum { NNK_MOST_MAXIMA_SIDE = 3 };

// A row of maxima over windows of `side` rows and columns, any of which may be named twice.
typedef struct nnk_maxima {
  const unsigned char *rows[NNK_MOST_MAXIMA_SIDE];
  ptrdiff_t columns[NNK_MOST_MAXIMA_SIDE];  // from each of those, for the first output
  unsigned char *to;
  ptrdiff_t from_stride, to_stride;
  int64_t pixels, bytes;  // of a pixel: at least one vector
  int side;               // 2 or 3
  bool reals;             // or uint8
} nnk_maxima;

// The best real so far in each lane, and where it was. Both zeros are equal.
typedef struct nnk_ranking {
  bool largest, last;  // the second says which of equals wins
  int32_t nan_key;     // INT32_MAX makes NaN the largest value, and INT32_MIN the least
  int32_t keys[NNK_MAX_LANES], places[NNK_MAX_LANES];  // INT32_MIN and 0 before any
} nnk_ranking;

// The input positions that an output of a resampling weighs.
typedef struct nnk_taps {
  int32_t first, count;
} nnk_taps;

// Output i weighs pixels of `channels` reals by taps[i], with weights from i * weight_stride on.
typedef struct nnk_filter_row {
  const nnk_taps *taps;
  const float *weights;
  int64_t outputs, channels, weight_stride;
  int64_t origin;  // the position of the first input pixel
} nnk_filter_row;

typedef struct nnk_mean_terms {
  double offset, scale, count;
} nnk_mean_terms;

// offset + the sum, in order, of `count` sources times their weights; then clamped, NaN to `low`.
typedef struct nnk_mix {
  int count;
  const float *sources[3];
  float weights[3], offset, low, high;
} nnk_mix;

// `count` positions in one image, in pixels.
typedef struct nnk_sampling {
  const float *image, *positions[NNK_MOST_SAMPLED_AXES];
  float *out;
  nnk_filter_kind filter;
  nnk_outside outside;
  int axes;
  int32_t sides[NNK_MOST_SAMPLED_AXES];
  int64_t channels, count;
  int64_t out_plane;  // the reals from one channel of `out` to the next; 0 if both have them last
} nnk_sampling;

typedef struct nnk_row_kernels {
  int lanes;
  nnk_step_fn *steps[NNK_STEP_OP_COUNT];
  // Channels are whole vectors, unless there is one pixel or those have NNK_MASKED_LANES.
  void (*chain)(const nnk_links *chain, int64_t pixels, int64_t channels);
  // Between reals and any type that nnk_map_takes. Encoding returns false if it made an
  // integer of a NaN or an infinity.
  void (*decode)(float *to, const void *from, const nnk_format *format, int64_t count);
  bool (*encode)(void *to, const float *from, const nnk_format *format, int64_t count);
  bool (*all_finite)(const float *values, int64_t count);

  // `count` runs of `bytes` bytes.
  void (*move)(void *to, ptrdiff_t to_stride, const void *from, ptrdiff_t from_stride,
               int64_t count, int64_t bytes);
  // Run i comes from from + (taps[i].first - origin) * from_stride.
  void (*pick)(void *to, ptrdiff_t to_stride, const void *from, ptrdiff_t from_stride,
               const nnk_filter_row *row, int64_t bytes);
  // One run, past the cache. Call stream_end before another thread is told to read it.
  void (*stream)(void *to, const void *from, int64_t bytes);
  // The same for an activation's reals times `factor`.
  void (*stream_scaled)(float *to, const void *from, const nnk_format *format, float factor,
                        int64_t count);
  void (*stream_end)(void);
  // to[column][row] = from[row][column], for elements of 1, 2, 4 or 8 bytes.
  void (*transpose)(void *to, ptrdiff_t to_stride, const void *from, ptrdiff_t from_stride,
                    int64_t rows, int64_t columns, int64_t size);

  // to = fold(a, b), and to = a * a_weight + b * b_weight. `b` may be NULL, and `to` may be `a`.
  void (*combine)(float *to, const float *a, const float *b, nnk_fold fold, int64_t count);
  void (*blend)(float *to, const float *a, float a_weight, const float *b, float b_weight,
                int64_t count);
  // sums += terms, with each exact result rounded to 2 to NNK_MAX_SUM_BITS significant bits.
  void (*add_rounded)(float *sums, const float *terms, int bits, int64_t count);
  void (*maxima)(const nnk_maxima *row);  // NULL without vectors
  // Takes in one vector for each of `places`, `stride` reals apart.
  void (*rank)(nnk_ranking *ranking, const float *from, ptrdiff_t stride, nnk_span places);
  void (*mix)(float *to, const nnk_mix *recipe, int64_t count);  // `to` may be a source
  // Folds the runs, at most NNK_MAX_FOLDED_RUNS, into `width` results. Exact for integers.
  void (*fold)(double *to, double *squares, const nnk_runs *runs, nnk_fold fold);
  // Folds each run of the first row, `lanes` to NNK_MAX_FOLDED_RUNS wide, into one result. It may
  // write results up to a multiple of NNK_MAX_LANES, and `conclude` may read and write as many.
  void (*fold_along)(double *to, double *squares, const nnk_runs *runs, nnk_fold fold);
  // to = (float)((sums - offset) * scale / count), or with `squares` the variance of so many reals.
  void (*conclude)(float *to, const double *sums, const double *squares,
                   const nnk_mean_terms *terms, int64_t results);
  void (*sample)(const nnk_sampling *sampling);

  // These work in whole vectors, so they touch up to NNK_MAX_LANES reals past their last one.
  void (*spread)(float *to, const float *from, int64_t count, int64_t repeats);
  void (*slide)(float *to, const float *from, const nnk_slide *slide);
  void (*filter)(float *to, const float *from, const nnk_filter_row *row);
} nnk_row_kernels;

extern const nnk_row_kernels nnk_rows_scalar;
const nnk_row_kernels *nnk_rows_for(nnk_isa isa);

// `count` pixels of `channels` contiguous elements.
typedef struct nnk_pixels {
  unsigned char *data;
  ptrdiff_t stride;
  int64_t count, channels;
  nnk_format format;
} nnk_pixels;

static inline nnk_pixels nnk_tile_pixels(const nnk_tile *tile, int64_t y, nnk_span x, nnk_span c) {
  return (nnk_pixels){nnk_tile_at(tile, y, x.begin, c.begin), tile->pixel_stride, nnk_length(x),
                      nnk_length(c), tile->format};
}

// How many rows of the tile, from y on, come before its ring wraps round.
static inline int64_t nnk_rows_before_wrap(const nnk_tile *tile, int64_t y) {
  int64_t slot = tile->first_slot + y - tile->box.y.begin, rows = tile->box.y.end - y;
  return slot < tile->slots && tile->row_stride ? nnk_min(rows, tile->slots - slot) : rows;
}

// Between pixels and packed reals. Reading returns the pixels themselves if they are packed reals
// already, and otherwise `buffer`. `buffer` and `scratch` each hold as many reals as the pixels.
const float *nnk_read_pixels(const nnk_row_kernels *kernels, const nnk_pixels *pixels,
                             float *buffer, void *scratch);
void nnk_write_pixels(const nnk_row_kernels *kernels, const nnk_pixels *pixels, const float *reals,
                      void *scratch);

// Reduces |x| >= 2^22 to an angle within pi/4 of `quadrant` right angles. NaN for infinity.
float nnk_reduce_large_angle(float x, int32_t *quadrant);
