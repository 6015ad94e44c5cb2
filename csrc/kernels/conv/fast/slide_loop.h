// The inner loop of slide.h, for instruction sets with 32 registers and scarce loads, whose words
// and bytes both fill a lane. `vectors` and `bytes`, which chooses between those two, are
// constants.
#pragma once

#include "kernels/conv/fast/slide.h"

// Adds one lane's worth of channels, at three taps, to a row of sums.
NNK_INLINE void slide_iteration(vi32 *sums, const unsigned char *from, ptrdiff_t stride,
                                const unsigned char *weights, ptrdiff_t tap_bytes, int vectors,
                                bool bytes) {
  int pixels = NNK_SLIDE_SUMS / vectors;
  vi32 taps[3 * 2];
  NNK_UNROLL
  for (int i = 0; i < 3 * vectors; i++)
    taps[i] = vi_load(weights + i / vectors * tap_bytes + i % vectors * VECTOR_BYTES);
  NNK_UNROLL
  for (int x = 0; x < pixels + 2; x++) {
    if (x && x % 3 == 0) from = opaque(from) + 3 * stride;
    vi32 input = broadcast_lane(from + x % 3 * stride);
    NNK_UNROLL
    for (int i = 3 * vectors - 1; i >= 0; i--) {
      int pixel = x - i / vectors;  // which reads this input at tap i / vectors
      if (pixel < 0 || pixel >= pixels) continue;
      int at = pixel * vectors + i % vectors;
      sums[at] = bytes ? dot_bytes(sums[at], input, taps[i]) : dot_words(sums[at], input, taps[i]);
    }
  }
}

NNK_INLINE void slide_tile(const nnk_slide_args *args, int64_t x, int vectors, bool bytes) {
  vi32 sums[NNK_SLIDE_SUMS];
  start_sums_words(sums, args->sweep.bias, NNK_SLIDE_SUMS, vectors);
  ptrdiff_t stride = args->sweep.from_stride;
  ptrdiff_t tap_bytes = args->tap_iterations * args->iteration_bytes;
  const unsigned char *weights = args->sweep.weights;
  const unsigned char *const *row = args->rows;
  const unsigned char *from = *row + x * stride;
  // One loop over rows and channels: with two, compilers copy the sums from one to the other.
  for (int64_t left_in_row = args->tap_iterations;;) {
    slide_iteration(sums, from, stride, weights, tap_bytes, vectors, bytes);
    from += sizeof(int32_t);
    weights += args->iteration_bytes;
    if (--left_in_row) continue;
    row++;
    if (!*row) break;
    from = *row + x * stride;
    weights += 2 * tap_bytes;  // past the second and third taps
    left_in_row = args->tap_iterations;
  }
  end_sums_words(sums, NNK_SLIDE_SUMS);
  const nnk_sweep_args *sweep = afresh(&args->sweep);
  store_tile_words(sweep, sweep->to + x * sweep->to_stride, sums, NNK_SLIDE_SUMS / vectors,
                   vectors);
}

// The last tile moves back to overlap the one before it.
NNK_INLINE void slide_panel(const nnk_slide_args *args, int vectors, bool bytes) {
  int pixels = NNK_SLIDE_SUMS / vectors;
  for (int64_t x = 0; x < args->sweep.pixels; x += pixels)
    slide_tile(args, nnk_min(x, args->sweep.pixels - pixels), vectors, bytes);
}

NNK_KERNEL void slide_words(const nnk_slide_args *restrict args) {
  if (args->sweep.vectors == 1) slide_panel(args, 1, false);
  if (args->sweep.vectors == 2) slide_panel(args, 2, false);
}

NNK_KERNEL void slide_bytes(const nnk_slide_args *restrict args) {
  if (args->sweep.vectors == 1) slide_panel(args, 1, true);
  if (args->sweep.vectors == 2) slide_panel(args, 2, true);
}

static bool run_slides(const nnk_fast_args *group) {
  bool bytes = nnk_direct_of(group->plan)->arithmetic == &BYTES;
  return nnk_run_slides(group, bytes ? slide_bytes : slide_words);
}

static const nnk_fast_path SLIDE_PATH = {
    .suits = nnk_suits_slides, .run = run_slides, .shares_loads = true};
