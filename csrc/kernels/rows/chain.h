// Template: a chain by itself, for a few pixels by one vector of channels at a time.
#pragma once

#include "kernels/rows/links.h"

enum { CHAINED_PIXELS = NNK_VECTOR_REGISTERS >= 32 ? MOST_LINKED_PIXELS : 6 };

NNK_KERNEL __attribute__((noinline)) void exact_curves(float *values, int op, int count) {
  for (float *at = values; count > 0; count--, at += NNK_LANES)
    vf_store(at, op == NNK_X_SILU ? vf_silu(vf_load(at)) : vf_gelu(vf_load(at)));
}

// The end of a chain whose results will be bytes: an exact SILU or GELU, and perhaps a sum or a
// product. The quick curve gives the same bytes, unless a result comes too near the middle between
// two. A NaN or an infinity counts as too near.
NNK_INLINE void end_with_curve(vf32 *a, const nnk_link *curve, const nnk_link *end,
                               const quantizer *with, int64_t x, int64_t c, linked tile) {
  // More than the two curves differ by, over |result| + least; and than a sum's rounding, in steps.
  const float doubt = 1.2e-6F, least = curve->op == NNK_X_SILU ? 0x1p-96F : 1, sum_doubt = 1e-4F;
  float inputs[CHAINED_PIXELS][NNK_LANES];
  vf32 sizes[CHAINED_PIXELS];
  FOR_PIXELS(p) vf_store(inputs[p], a[p]);
  if (curve->op == NNK_X_SILU) {
    FOR_PIXELS(p) a[p] = quick_silu(a[p]);
  } else {
    FOR_PIXELS(p) a[p] = quick_gelu(a[p]);
  }
  FOR_PIXELS(p) sizes[p] = vf_abs(a[p]) + least;
  const nnk_link *last = end - 1;
  if (last != curve) {
    vf32 b[CHAINED_PIXELS];
    load_link(b, last, x, c, tile);
    if (last->op == NNK_X_MUL) {
      FOR_PIXELS(p) a[p] *= b[p], sizes[p] *= vf_abs(b[p]);
    } else {
      FOR_PIXELS(p) a[p] += b[p];
    }
  }
  vi32 clear = vi_splat(-1);
  vf32 limit = vf_splat(last->op == NNK_X_ADD ? 0.5F - sum_doubt : 0.5F - doubt);
  FOR_PIXELS(p) {
    vf32 steps = a[p] * with->inverse_scale, off = vf_abs(steps - vf_nearest(steps));
    clear &= vf_less(vf_madd(sizes[p], doubt * with->inverse_scale, off), limit);
  }
  if (__builtin_expect(!vi_any(~clear), 1)) return;
  exact_curves((float *)inputs, curve->op, tile.pixels);
  FOR_PIXELS(p) a[p] = vf_load(inputs[p]);
  if (last != curve) combine_with_link(a, last, x, c, tile);
}

NNK_INLINE void chain_tile(const nnk_links *chain, const quantizer *with, int64_t x, int64_t c,
                           int pixels, int lanes) {
  const linked tile = {pixels, 1, lanes, true};
  vf32 a[CHAINED_PIXELS];
  const nnk_link *link = chain->links, *end = link + chain->count;
  load_link(a, link, x, c, tile);
  while (++link < end && !nnk_is_exact_curve(link->op)) {
    if (link->op == NNK_X_QUICK_EXP) {
      FOR_PIXELS(p) a[p] = quick_exp(a[p]);
    } else {
      follow_link(a, link, x, c, tile);
    }
  }
  if (link < end) end_with_curve(a, link, end, with, x, c, tile);
  store_linked(&chain->out, with, a, x, c, tile);
}

NNK_KERNEL void run_chain(const nnk_links *chain, int64_t pixels, int64_t channels) {
  quantizer with = quantizer_of_chain(chain);
  int64_t x = 0;
  for (; x + CHAINED_PIXELS <= pixels; x += CHAINED_PIXELS) {
    int64_t c = 0;
    for (; c + NNK_LANES <= channels; c += NNK_LANES)
      chain_tile(chain, &with, x, c, CHAINED_PIXELS, NNK_LANES);
    if (NNK_LANES == NNK_MASKED_LANES && c < channels)
      chain_tile(chain, &with, x, c, CHAINED_PIXELS, lanes_left(channels, c));
  }
  for (; x < pixels; x++)
    for (int64_t c = 0; c < channels; c += NNK_LANES)
      chain_tile(chain, &with, x, c, 1, lanes_left(channels, c));
}
