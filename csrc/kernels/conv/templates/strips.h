// Depthwise convolution of floats in strips, for all.h. A strip is a few outputs wide and one
// vector of channels deep, and goes down the rows, so that its inputs stay in the L1 cache.
#pragma once

enum { STRIP_TAPS = 7 };  // of a row, at once

typedef struct strip {
  int64_t channel;
  ptrdiff_t shift;        // from a row's pointers to its first input
  int64_t before, after;  // so many of its inputs, at either end, are padding
} strip;

// Adds `taps` taps of one row to `pixels` outputs. Each input is loaded once for all those that
// read it. Up to `edge` of them at either end are looked at for padding.
NNK_INLINE void add_strip_taps(vf32 *sums, const nnk_strip_args *args, const unsigned char *row,
                               const unsigned char *weights, strip at, int pixels, int taps,
                               int spacing, int edge) {
  const int inputs = (pixels - 1) * spacing + taps;
  const ptrdiff_t stride = args->from_stride;
  vf32 across[STRIP_TAPS];
  NNK_UNROLL
  for (int k = 0; k < taps; k++) across[k] = vf_load(weights + k * args->weights_stride);
  uintptr_t from = (uintptr_t)row + (uintptr_t)at.shift;  // which may be outside the row
  NNK_UNROLL
  for (int i = 0; i < inputs; i++) {
    if (i && i % 3 == 0) from = (uintptr_t)opaque((const void *)from) + 3 * (uintptr_t)stride;
    if (i < edge && i < at.before) continue;
    if (inputs - i <= edge && inputs - i <= at.after) continue;
    vf32 input = vf_load((const void *)(from + (uintptr_t)(i % 3 * stride)));
    KEEP_IN_REGISTER(input);
    NNK_UNROLL
    for (int k = 0; k < taps; k++) {
      int p = (i - k) / spacing;
      if (i >= k && (i - k) % spacing == 0 && p < pixels)
        sums[p] = vf_madd(input, across[k], sums[p]);
    }
  }
}

NNK_INLINE void add_narrow_window(vf32 *sums, const nnk_strip_args *args, const nnk_strip_row *row,
                                  const strip *at, int pixels, int taps, int spacing) {
  const unsigned char *weights = row->weights + 4 * at->channel;
  for (int64_t ky = 0; ky < row->count; ky++, weights += taps * args->weights_stride)
    add_strip_taps(sums, args, row->from[ky], weights, *at, pixels, taps, spacing, taps / 2);
}

// Taps `first` and on, of a wider window. They are passed over if they meet only padding.
NNK_INLINE void add_some_taps(vf32 *sums, const nnk_strip_args *args, const unsigned char *row,
                              const unsigned char *weights, strip at, int first, int pixels,
                              int taps) {
  const int inputs = pixels - 1 + taps;
  at.shift += first * args->from_stride;
  at.before -= first;
  at.after -= args->taps - first - taps;
  if (at.before >= inputs || at.after >= inputs) return;
  add_strip_taps(sums, args, row, weights + first * args->weights_stride, at, pixels, taps, 1,
                 inputs);
}

NNK_INLINE void add_any_window(vf32 *sums, const nnk_strip_args *args, const nnk_strip_row *row,
                               const strip *at, int pixels) {
  const unsigned char *weights = row->weights + 4 * at->channel;
  for (int64_t ky = 0; ky < row->count; ky++, weights += args->taps * args->weights_stride) {
    int k = 0;
    for (; k + STRIP_TAPS <= args->taps; k += STRIP_TAPS)
      add_some_taps(sums, args, row->from[ky], weights, *at, k, pixels, STRIP_TAPS);
    for (; k + 3 <= args->taps; k += 3)
      add_some_taps(sums, args, row->from[ky], weights, *at, k, pixels, 3);
    for (; k < args->taps; k++)
      add_some_taps(sums, args, row->from[ky], weights, *at, k, pixels, 1);
  }
}

NNK_INLINE void run_strip(const nnk_strip_args *args, int64_t x, int64_t c, int pixels) {
  int64_t first = x * args->spacing, end = first + (pixels - 1) * args->spacing + args->taps;
  const strip at = {c, args->from_shift + first * args->from_stride + 4 * c,
                    args->inside.begin - first, end - args->inside.end};
  ptrdiff_t to_shift = args->to_shift + x * args->to_stride + 4 * c;
  for (const nnk_strip_row *row = args->rows; row < args->rows + args->height; row++) {
    vf32 sums[NNK_MOST_PIXELS];
    start_sums_reals(sums, args->bias + 4 * c, pixels, 1);
    if (args->taps == 3 && args->spacing == 1)
      add_narrow_window(sums, afresh(args), row, &at, pixels, 3, 1);
    else if (args->taps == 3)
      add_narrow_window(sums, afresh(args), row, &at, pixels, 3, 2);
    else if (args->taps == 5 && args->spacing == 1)
      add_narrow_window(sums, afresh(args), row, &at, pixels, 5, 1);
    else if (args->taps == 5)
      add_narrow_window(sums, afresh(args), row, &at, pixels, 5, 2);
    else if (args->taps == 1)
      add_narrow_window(sums, afresh(args), row, &at, pixels, 1, 1);
    else
      add_any_window(sums, afresh(args), row, &at, pixels);
    end_sums_reals(sums, pixels);
    args = afresh(args);
    clamp_vectors(sums, pixels, &args->ending);
    for (int i = 1; EPILOGUES && args->chain && i < args->chain->count; i++)
      follow_link(sums, &args->chain->links[i], 0, c, (linked){pixels, 1, NNK_LANES});
    store_all_reals(row->to + to_shift, args->to_stride, sums, pixels);
  }
}

// The last strip along each axis moves back to overlap the one before it.
NNK_INLINE void strips_of(const nnk_strip_args *args, int64_t x, int pixels) {
  for (int64_t c = 0; c < args->channels; c += NNK_LANES)
    run_strip(args, nnk_min(x, args->pixels - pixels), nnk_min(c, args->channels - NNK_LANES),
              pixels);
}

// Classifiers' maps are multiples of 7 wide.
NNK_KERNEL void strips(const nnk_strip_args *restrict args) {
  for (int64_t x = 0, width = 0; x < args->pixels; x += width) {
    int64_t left = args->pixels - x, count = nnk_ceil_div(left, 8);
    width = left <= 5 * count || args->pixels < 7 ? 5 : left <= 7 * count ? 7 : 8;
    if (width == 5) strips_of(args, x, 5);
    if (width == 7) strips_of(args, x, 7);
    if (width == 8) strips_of(args, x, 8);
  }
}
