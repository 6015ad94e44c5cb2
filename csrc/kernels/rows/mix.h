// Template: weighted sums of a few lines, clamped, for colour conversion.
#pragma once

#include "kernels/rows/rows.h"

NNK_INLINE void mix_sources(float *to, const nnk_mix *recipe, int sources, int64_t count) {
  nnk_mix m = *recipe;  // `to` could alias the original
  vf32 low = vf_splat(m.low), high = vf_splat(m.high), offset = vf_splat(m.offset);
  int64_t at = 0;
  _Pragma("GCC unroll 4") for (; at + NNK_LANES <= count; at += NNK_LANES) {
    vf32 sum = offset;
    NNK_UNROLL
    for (int i = 0; i < sources; i++) sum += vf_load(m.sources[i] + at) * m.weights[i];
    vf_store(to + at, vf_min(vf_max(sum, low), high));
  }
  if (at == count) return;
  vf32 sum = offset;
  for (int i = 0; i < sources; i++)
    sum += vf_load_part(m.sources[i] + at, (int)(count - at)) * m.weights[i];
  vf_store_part(to + at, vf_min(vf_max(sum, low), high), (int)(count - at));
}

NNK_KERNEL void mix(float *to, const nnk_mix *recipe, int64_t count) {
  if (recipe->count == 3)
    mix_sources(to, recipe, 3, count);
  else if (recipe->count == 2)
    mix_sources(to, recipe, 2, count);
  else if (recipe->count == 1)
    mix_sources(to, recipe, 1, count);
  else
    mix_sources(to, recipe, 0, count);
}
