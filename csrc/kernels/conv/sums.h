// What the vector algorithms share about sums: when they fit 32 bits, what they start from, and
// how they become results.
#pragma once

#include "kernels/conv/algorithm.h"

// The greatest distance from a format's zero point to one of its values.
int64_t nnk_reach(nnk_format format);

// Whether every weight, less its zero point, is an int8 or an int16.
bool nnk_weights_fit(nnk_format weights, int size);

// Whether an integer plan's every sum fits an int32, and goes on to be scaled.
bool nnk_sums_are_narrow(const nnk_conv_plan *plan);

// The bias for products of inputs that have `centre` taken off instead of their zero point.
int64_t nnk_centred_bias(const nnk_conv_plan *plan, const nnk_filter *filter, int centre);

// Packed weights begin with a bias (float or int32) and then a scale for each of `channels`.
static inline int64_t nnk_channel_array_bytes(int64_t channels) {
  return nnk_round_up(4 * (channels + NNK_WIDEST_BLOCK), NNK_ALIGNMENT);
}
static inline const float *nnk_packed_scales(const void *packed, int64_t channels) {
  return (const float *)((const unsigned char *)packed + nnk_channel_array_bytes(channels));
}
void nnk_pack_bias_and_scale(const nnk_conv_plan *plan, const nnk_filter *filter, int centre,
                             void *packed, int64_t channels, int64_t channel);

// Stores weight `index` of `filter` as an operand of `size` bytes.
static inline void nnk_pack_weight(const nnk_conv_plan *plan, const nnk_filter *filter,
                                   int64_t index, int size, void *to) {
  if (size == 4) *(float *)to = nnk_real_weight(filter, index);
  if (size == 2) *(int16_t *)to = (int16_t)nnk_integer_weight(plan, filter, index);
  if (size == 1) *(int8_t *)to = (int8_t)nnk_integer_weight(plan, filter, index);
}

nnk_sum_bounds nnk_conv_bounds(const nnk_conv_plan *plan);

// `bounds`, or NULL if they clamp nothing.
const nnk_sum_bounds *nnk_unless_unbounded(const nnk_sum_bounds *bounds);

nnk_ending nnk_conv_ending(const nnk_conv_plan *plan);

// How many rows of a tile, from y to at most `end`, come before its ring wraps round.
static inline int64_t nnk_unwrapped_rows(const nnk_tile *tile, int64_t y, int64_t end) {
  int64_t wrap = tile->box.y.begin + tile->slots - tile->first_slot;
  return (y < wrap ? nnk_min(wrap, end) : end) - y;
}

// Where one block's sums wait.
typedef struct nnk_sums {
  const unsigned char *first;  // that of the box's first pixel and channel
  ptrdiff_t stride, row_stride;
  bool real;
  const float *scale;  // that of the box's first channel
} nnk_sums;

// Room for the sums of so many pixels, and for what `finish` reads past them.
static inline int64_t nnk_sums_bytes(int64_t pixels, int64_t block) {
  return (pixels + 4) * 4 * block;
}

void nnk_finish_box(const nnk_conv_plan *plan, const nnk_sums *sums, const nnk_box *box,
                    const nnk_tile *out);
