// Template: where the maxima of lines are; and maxima over small windows, of floats or bytes as
// they are stored.
#pragma once

#include "kernels/rows/elementary.h"

NNK_KERNEL void rank_lanes(nnk_ranking *ranking, const float *from, ptrdiff_t stride,
                           nnk_span places) {
  const vi32 flip = vi_splat(ranking->largest ? 0 : -1),
             takes_ties = vi_splat(ranking->last ? -1 : 0);
  vi32 best = vi_load(ranking->keys), where = vi_load(ranking->places);
  for (int64_t i = 0; i < nnk_length(places); i++) {
    vf32 value = vf_load(from + i * stride);
    vi32 sign = vf_bits(value) >> 31, magnitude = vf_bits(vf_abs(value));
    vi32 key =
        vi_select(vf_is_nan(value), vi_splat(ranking->nan_key), (magnitude ^ sign) - sign) ^ flip;
    vi32 wins = vi_less(best, key) | (vi_equal(best, key) & takes_ties);
    where = vi_select(wins, vi_splat((int32_t)(places.begin + i)), where);
    best = vi_max(best, key);
  }
  vi_store(ranking->keys, best);
  vi_store(ranking->places, where);
}

#if NNK_LANES > 1
typedef uint8_t lanes_of_bytes __attribute__((vector_size(VECTOR_BYTES)));

NNK_INLINE vf32 greater_of(vf32 a, vf32 b, bool reals) {
  if (reals) return vf_greatest(a, b);
  vi32 is_first = (vi32)((lanes_of_bytes)a > (lanes_of_bytes)b);
  return (vf32)vi_select(is_first, (vi32)a, (vi32)b);
}

// Down and then across, as larger windows go, so that a zero gets the same sign.
NNK_INLINE vf32 window_maximum(const nnk_maxima *it, ptrdiff_t at, int side, bool reals) {
  vf32 result = vf_splat(0);
  NNK_UNROLL
  for (int x = 0; x < side; x++) {
    vf32 column = (vf32)vi_load(it->rows[0] + at + it->columns[x]);
    NNK_UNROLL
    for (int y = 1; y < side; y++)
      column = greater_of(column, (vf32)vi_load(it->rows[y] + at + it->columns[x]), reals);
    result = x ? greater_of(column, result, reals) : column;
  }
  return result;
}

// The last vector of a pixel moves back to overlap the one before it.
NNK_INLINE void maxima_as(nnk_maxima it, int side, bool reals) {
  for (int64_t p = 0; p < it.pixels; p++) {
    for (int64_t next = 0; next < it.bytes; next += VECTOR_BYTES) {
      int64_t byte = nnk_min(next, it.bytes - VECTOR_BYTES);
      vf32 result = window_maximum(&it, p * it.from_stride + byte, side, reals);
      vi_store(it.to + p * it.to_stride + byte, (vi32)result);
    }
  }
}

NNK_KERNEL void small_maxima(const nnk_maxima *it) {
  if (it->side == 2 && it->reals) maxima_as(*it, 2, true);
  if (it->side == 2 && !it->reals) maxima_as(*it, 2, false);
  if (it->side == 3 && it->reals) maxima_as(*it, 3, true);
  if (it->side == 3 && !it->reals) maxima_as(*it, 3, false);
}
#else
#define small_maxima NULL
#endif
