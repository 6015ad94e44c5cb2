// Template: sums, maxima and filters, for pooling, reducing and resampling.
#pragma once

#include <float.h>

#include "kernels/rows/convert.h"
#include "kernels/rows/elementary.h"

NNK_INLINE vf32 fold_pair(vf32 a, vf32 b, nnk_fold fold) {
  return fold == NNK_FOLD_MAX ? vf_greatest(a, b) : fold == NNK_FOLD_MIN ? vf_least(a, b) : a + b;
}

// Stores `result`, an expression in x and y, which are the reals of `a` and `b`.
#define FOR_PAIRS(to, a, b, count, result)                                     \
  do {                                                                         \
    int64_t i = 0;                                                             \
    _Pragma("GCC unroll 2") for (; i + NNK_LANES <= (count); i += NNK_LANES) { \
      vf32 x = vf_load((a) + i), y = vf_load((b) + i);                         \
      (void)y, vf_store((to) + i, result);                                     \
    }                                                                          \
    if (i == (count)) break;                                                   \
    int lanes = lanes_left(count, i);                                          \
    vf32 x = vf_load_part((a) + i, lanes), y = vf_load_part((b) + i, lanes);   \
    (void)y, vf_store_part((to) + i, result, lanes);                           \
  } while (0)

NNK_KERNEL void combine(float *to, const float *a, const float *b, nnk_fold fold, int64_t count) {
  if (!b)
    memmove(to, a, (size_t)count * sizeof *to);
  else if (fold == NNK_FOLD_MAX)
    FOR_PAIRS(to, a, b, count, vf_greatest(x, y));
  else
    FOR_PAIRS(to, a, b, count, x + y);
}

NNK_KERNEL void blend(float *to, const float *a, float a_weight, const float *b, float b_weight,
                      int64_t count) {
  if (b)
    FOR_PAIRS(to, a, b, count, x * a_weight + y * b_weight);
  else
    FOR_PAIRS(to, a, a, count, x * a_weight);
}

// The bits of a + b, where an inexact sum takes the neighbour whose last bit is set. It then cannot
// pass for a tie when it is rounded again.
NNK_INLINE vu32 sum_rounded_to_odd(vf32 a, vf32 b) {
  vf32 sum = a + b, b_part = sum - a;
  vf32 lost = (a - (sum - b_part)) + (b - b_part);  // exactly, by Knuth's two-sum
  vi32 inexact = vf_less(vf_splat(0), vf_abs(lost));
  vi32 rounded_outwards = inexact & (vf_bits(lost) ^ vf_bits(sum)) >> 31;
  vu32 truncated = (vu32)vf_bits(sum) + (vu32)rounded_outwards;  // the mask is -1
  return truncated | (vu32)(inexact & 1);
}

NNK_INLINE vf32 rounded_sum(vf32 a, vf32 b, int dropped_bits) {
  uint32_t last_place = UINT32_C(1) << dropped_bits;
  vu32 bits = sum_rounded_to_odd(a, b);
  bits = (bits + (last_place / 2 - 1) + (bits >> dropped_bits & 1)) & -last_place;
  return vf_select(vf_is_nan(a + b), a + b, vf_from_bits((vi32)bits));
}

NNK_KERNEL void add_rounded(float *sums, const float *terms, int bits, int64_t count) {
  FOR_PAIRS(sums, sums, terms, count, rounded_sum(x, y, FLT_MANT_DIG - bits));
}

NNK_INLINE void slide_as(float *to, const float *from, nnk_slide s, nnk_fold fold, int64_t taps) {
  for (int64_t i = 0; i < s.outputs; i++, to += s.width, from += s.stride) {
    for (int64_t c = 0; c < s.width; c += NNK_LANES) {
      vf32 result = vf_load(from + c);
      for (int64_t tap = 1; tap < taps; tap++)
        result = fold_pair(vf_load(from + c + tap * s.tap_stride), result, fold);
      vf_store(to + c, result);
    }
  }
}

NNK_KERNEL void slide(float *to, const float *from, const nnk_slide *s) {
  if (s->fold == NNK_FOLD_SUM)
    slide_as(to, from, *s, NNK_FOLD_SUM, s->taps);
  else if (s->taps == 2)
    slide_as(to, from, *s, NNK_FOLD_MAX, 2);
  else
    slide_as(to, from, *s, NNK_FOLD_MAX, s->taps);
}

NNK_INLINE void filter_pixel(float *to, const float *from, const float *weights, int64_t taps,
                             int64_t channels) {
  vf32 first = vf_splat(weights[0]), second = vf_splat(weights[taps > 1]);
  int64_t c = 0;
  do {
    vf32 sum = vf_load(from + c) * first;
    if (taps > 1) sum += vf_load(from + channels + c) * second;
    for (int64_t tap = 2; tap < taps; tap++)
      sum += vf_load(from + tap * channels + c) * weights[tap];
    vf_store(to + c, sum);
  } while ((c += NNK_LANES) < channels);
}

NNK_KERNEL void filter(float *to, const float *from, const nnk_filter_row *filter_row) {
  nnk_filter_row row = *filter_row;
  for (int64_t i = 0; i < row.outputs; i++, to += row.channels, row.weights += row.weight_stride) {
    const float *first = from + (row.taps[i].first - row.origin) * row.channels;
    if (row.taps[i].count == 2)
      filter_pixel(to, first, row.weights, 2, row.channels);
    else
      filter_pixel(to, first, row.weights, row.taps[i].count, row.channels);
  }
}

// ---- Folding runs. Each lane keeps its result in whichever of these suits the fold and the type.

typedef struct lane_results {
  vi32 integer, byte_squares;
  vf32 extreme;
  vf64 sum[NNK_HALVES], squares[NNK_HALVES];
} lane_results;

NNK_INLINE bool is_extreme(nnk_fold fold) { return fold == NNK_FOLD_MAX || fold == NNK_FOLD_MIN; }

NNK_INLINE bool adds_integers(nnk_dtype dtype, nnk_fold fold) {
  return fold == NNK_FOLD_SUM ? dtype != NNK_F32 : fold == NNK_FOLD_SQUARES && dtype == NNK_U8;
}

NNK_INLINE lane_results no_results(nnk_fold fold) {
  return (lane_results){.extreme = vf_splat(fold == NNK_FOLD_MAX ? -INFINITY : INFINITY)};
}

NNK_INLINE void fold_vector(lane_results *results, const unsigned char *from, nnk_dtype dtype,
                            nnk_fold fold, int lanes) {
  if (adds_integers(dtype, fold)) {
    vi32 q = load_integers(from, dtype, lanes);
    results->integer += q;
    if (fold == NNK_FOLD_SQUARES) results->byte_squares += q * q;
    return;
  }
  vf32 x = dtype != NNK_F32     ? vf_from_int(load_integers(from, dtype, lanes))
           : lanes == NNK_LANES ? vf_load(from)
                                : vf_load_part(from, lanes);
  if (is_extreme(fold)) {
    // NaNs are noted apart, which keeps them out of the chain of comparisons.
    results->extreme =
        fold == NNK_FOLD_MAX ? vf_max(results->extreme, x) : vf_min(results->extreme, x);
    if (dtype == NNK_F32) results->integer |= vf_is_nan(x);
    return;
  }
  NNK_UNROLL
  for (int half = 0; half < NNK_HALVES; half++) {
    vf64 wide = vf_widen(x, half);
    results->sum[half] += wide;
    if (fold == NNK_FOLD_SQUARES) results->squares[half] += wide * wide;
  }
}

// In two parts that floats hold exactly.
NNK_INLINE vf64 widen_integers(vi32 a, int half) {
  return vf_widen(vf_from_int(a & ~0xfff), half) + vf_widen(vf_from_int(a & 0xfff), half);
}

NNK_INLINE void store_results(double *to, double *squares, lane_results results, nnk_dtype dtype,
                              nnk_fold fold, int lanes) {
  vf64 sum[NNK_HALVES], sum_of_squares[NNK_HALVES];
  NNK_UNROLL
  for (int half = 0; half < NNK_HALVES; half++) {
    sum[half] = results.sum[half];
    sum_of_squares[half] = results.squares[half];
    if (is_extreme(fold))
      sum[half] = vf_widen(vf_nan_where(results.integer, results.extreme), half);
    else if (adds_integers(dtype, fold))
      sum[half] = widen_integers(results.integer, half);
    if (adds_integers(dtype, fold))
      sum_of_squares[half] = widen_integers(results.byte_squares, half);
  }
  memcpy(to, sum, (size_t)lanes * sizeof *to);
  if (fold == NNK_FOLD_SQUARES) memcpy(squares, sum_of_squares, (size_t)lanes * sizeof *to);
}

// Folds `vectors` vectors of each run, from element `at` on.
NNK_INLINE void fold_columns(double *to, double *squares, nnk_runs runs, int64_t at, nnk_fold fold,
                             int64_t vectors, int lanes) {
  const ptrdiff_t size = size_of(runs.dtype);
  lane_results results[NNK_GROUP_VECTORS];
  NNK_UNROLL
  for (int64_t v = 0; v < vectors; v++) results[v] = no_results(fold);
  for (int64_t row = 0; row < runs.rows; row++) {
    for (int64_t i = 0; i < runs.count; i++) {
      const unsigned char *from = runs.data + row * runs.row_stride + i * runs.stride + at * size;
      NNK_UNROLL
      for (int64_t v = 0; v < vectors; v++)
        fold_vector(&results[v], from + v * NNK_LANES * size, runs.dtype, fold, lanes);
      NNK_UNROLL
      for (int64_t line = 0; line < vectors * NNK_LANES * size; line += CACHE_LINE)
        fetch_ahead(from + line, NNK_FETCH_AHEAD);
    }
  }
  NNK_UNROLL
  for (int64_t v = 0; v < vectors; v++)
    store_results(to + at + v * NNK_LANES, squares + at + v * NNK_LANES, results[v], runs.dtype,
                  fold, lanes);
}

// The last vector overlaps the one before it rather than being partial.
NNK_INLINE void fold_across_as(double *to, double *squares, nnk_runs runs, nnk_dtype dtype,
                               nnk_fold fold) {
  const int64_t vectors = fold == NNK_FOLD_SQUARES && dtype != NNK_U8 ? 2 : NNK_GROUP_VECTORS;
  runs.dtype = dtype;
  if (runs.width < NNK_LANES) {
    fold_columns(to, squares, runs, 0, fold, 1, lanes_left(runs.width, 0));
    return;
  }
  int64_t at = 0;
  for (; at + vectors * NNK_LANES <= runs.width; at += vectors * NNK_LANES)
    fold_columns(to, squares, runs, at, fold, vectors, NNK_LANES);
  for (; at < runs.width; at += NNK_LANES)
    fold_columns(to, squares, runs, nnk_min(at, runs.width - NNK_LANES), fold, 1, NNK_LANES);
}

// ---- Folding along runs. Each run becomes one vector, and a tree over NNK_LANES of those then
// joins neighbouring lanes, until each run has one.

#if NNK_LANES == 16
#define WIDE_LANES 8
#elif NNK_LANES == 8
#define WIDE_LANES 4
#elif NNK_LANES == 4
#define WIDE_LANES 2
#else
#define WIDE_LANES 1
#endif

#if NNK_LANES > 1
typedef int64_t wide_mask __attribute__((vector_size(4 * NNK_LANES)));

NNK_INLINE vf64 add_neighbours(vf64 a, vf64 b) {
  return NNK_EVERY_OTHER(a, b, wide_mask, WIDE_LANES, 0) +
         NNK_EVERY_OTHER(a, b, wide_mask, WIDE_LANES, 1);
}

NNK_INLINE vf32 fold_neighbours(vf32 a, vf32 b, nnk_fold fold) {
  vf32 even = NNK_EVERY_OTHER(a, b, vi32, NNK_LANES, 0),
       odd = NNK_EVERY_OTHER(a, b, vi32, NNK_LANES, 1);
  return fold == NNK_FOLD_SUM ? vf_from_bits(vf_bits(even) + vf_bits(odd))
                              : fold_pair(even, odd, fold);
}
#else
#define add_neighbours(a, b) (a)
#define fold_neighbours(a, b, fold) (a)
#endif

NNK_INLINE void store_totals(double *to, vf64 *sums) {
  NNK_UNROLL
  for (int count = NNK_LANES / 2; count >= NNK_HALVES; count /= 2) {
    NNK_UNROLL
    for (ptrdiff_t i = 0; i < count; i++) sums[i] = add_neighbours(sums[2 * i], sums[2 * i + 1]);
  }
  memcpy(to, sums, NNK_LANES * sizeof *to);
}

// Extremes, or the bits of integer sums.
NNK_INLINE void store_folded(double *to, vf32 *values, nnk_dtype dtype, nnk_fold fold) {
  NNK_UNROLL
  for (int count = NNK_LANES / 2; count >= 1; count /= 2) {
    NNK_UNROLL
    for (ptrdiff_t i = 0; i < count; i++)
      values[i] = fold_neighbours(values[2 * i], values[2 * i + 1], fold);
  }
  lane_results all = {.integer = is_extreme(fold) ? vi_splat(0) : vf_bits(values[0]),
                      .extreme = values[0]};
  store_results(to, to, all, dtype, fold, NNK_LANES);
}

// Runs are short, so a few share their loop's overhead, and fill each other's waits.
enum { RUNS_TOGETHER = NNK_VECTOR_REGISTERS >= 32 && NNK_LANES >= 4 ? 4 : 1 };

// Past the last run, it takes that one again.
NNK_INLINE void fold_runs(lane_results *results, nnk_runs runs, int64_t first, nnk_dtype dtype,
                          nnk_fold fold) {
  const ptrdiff_t size = size_of(dtype);
  const unsigned char *from[RUNS_TOGETHER];
  NNK_UNROLL
  for (int i = 0; i < RUNS_TOGETHER; i++) {
    from[i] = runs.data + nnk_min(first + i, runs.count - 1) * runs.stride;
    results[i] = no_results(fold);
  }
  int64_t at = 0;
  for (; at + NNK_LANES <= runs.width; at += NNK_LANES) {
    NNK_UNROLL
    for (int i = 0; i < RUNS_TOGETHER; i++)
      fold_vector(&results[i], from[i] + at * size, dtype, fold, NNK_LANES);
  }
  if (at == runs.width) return;
  NNK_UNROLL
  for (int i = 0; i < RUNS_TOGETHER; i++) {
    if (is_extreme(fold))  // which may see a value twice, but not a partial load's zeros
      fold_vector(&results[i], from[i] + (runs.width - NNK_LANES) * size, dtype, fold, NNK_LANES);
    else
      fold_vector(&results[i], from[i] + at * size, dtype, fold, lanes_left(runs.width, at));
  }
}

NNK_INLINE vf64 both_halves(const vf64 *halves) {
  return NNK_HALVES == 1 ? halves[0] : halves[0] + halves[NNK_HALVES - 1];
}

NNK_INLINE void fold_along_as(double *to, double *squares, nnk_runs runs, nnk_dtype dtype,
                              nnk_fold fold) {
  bool is_narrow = is_extreme(fold) || adds_integers(dtype, fold);
  for (int64_t first = 0; first < runs.count; first += NNK_LANES) {
    vf32 narrow[NNK_LANES], narrow_squares[NNK_LANES];
    vf64 sums[NNK_LANES], square_sums[NNK_LANES];
    for (int next = 0; next < NNK_LANES; next += RUNS_TOGETHER) {
      lane_results results[RUNS_TOGETHER];
      fold_runs(results, runs, first + next, dtype, fold);
      NNK_UNROLL
      for (int k = 0, i = next; k < RUNS_TOGETHER; k++, i++) {
        const lane_results *own = &results[k];
        // The compiler drops whichever of these goes unread.
        narrow[i] = is_extreme(fold) ? vf_nan_where(own->integer, own->extreme)
                                     : vf_from_bits(own->integer);
        narrow_squares[i] = vf_from_bits(own->byte_squares);
        sums[i] = both_halves(own->sum);
        square_sums[i] = both_halves(own->squares);
      }
    }
    if (is_narrow) {
      store_folded(to + first, narrow, dtype, is_extreme(fold) ? fold : NNK_FOLD_SUM);
      if (fold == NNK_FOLD_SQUARES)
        store_folded(squares + first, narrow_squares, dtype, NNK_FOLD_SUM);
    } else {
      store_totals(to + first, sums);
      if (fold == NNK_FOLD_SQUARES) store_totals(squares + first, square_sums);
    }
  }
}

NNK_KERNEL void conclude(float *to, const double *sums, const double *squares,
                         const nnk_mean_terms *given, int64_t results) {
  const nnk_mean_terms terms = *given;
  for (int64_t i = 0; i < results; i += NNK_LANES) {
    vf64 values[NNK_HALVES], powers[NNK_HALVES];
    memcpy(values, sums + i, sizeof values);
    if (squares) memcpy(powers, squares + i, sizeof powers);
    NNK_UNROLL
    for (int h = 0; h < NNK_HALVES; h++) {
      values[h] = squares ? powers[h] - values[h] * values[h] / terms.count
                          : (values[h] - terms.offset) * terms.scale;
      values[h] /= terms.count;
    }
    vf32 result = vf_narrow(values);
    vf_store(to + i, squares ? vf_max(vf_splat(0), result) : result);
  }
}

// Defines `name`, which calls name_as with a constant type and fold.
#define DEFINE_FOLD(name)                                                                      \
  NNK_INLINE void name##_any_type(double *to, double *squares, nnk_runs runs, nnk_fold fold) { \
    if (runs.dtype == NNK_U8) name##_as(to, squares, runs, NNK_U8, fold);                      \
    if (runs.dtype == NNK_I16) name##_as(to, squares, runs, NNK_I16, fold);                    \
    if (runs.dtype == NNK_F32) name##_as(to, squares, runs, NNK_F32, fold);                    \
  }                                                                                            \
  NNK_KERNEL void name(double *to, double *squares, const nnk_runs *runs, nnk_fold fold) {     \
    if (fold == NNK_FOLD_SUM) name##_any_type(to, squares, *runs, NNK_FOLD_SUM);               \
    if (fold == NNK_FOLD_MAX) name##_any_type(to, squares, *runs, NNK_FOLD_MAX);               \
    if (fold == NNK_FOLD_MIN) name##_any_type(to, squares, *runs, NNK_FOLD_MIN);               \
    if (fold == NNK_FOLD_SQUARES) name##_any_type(to, squares, *runs, NNK_FOLD_SQUARES);       \
  }
DEFINE_FOLD(fold_across)
DEFINE_FOLD(fold_along)
