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

// ---- Floored sums, which are made of segments: see nnk_conv. The limits keep one within 32 bits.

enum {
  NNK_MOST_SEGMENT_TERMS = 2048,
  NNK_LARGEST_FLOORED_PRODUCT = 1 << 19,
  NNK_MOST_FLOOR_BITS = 16,
};

// The terms of a segment: taps in row-major order, by input channels of the group.
typedef struct nnk_segment {
  nnk_span taps, channels;
} nnk_segment;

// Those of the segment that starts at tap `first`.
static inline nnk_span nnk_segment_taps(const nnk_conv *conv, int64_t first) {
  int64_t columns = conv->window.kernel[1];
  return nnk_span_from(first, conv->floor_taps, first - first % columns + columns);
}

// For each run of channels.
static inline int64_t nnk_window_segments(const nnk_conv *conv) {
  return conv->window.kernel[0] * nnk_ceil_div(conv->window.kernel[1], conv->floor_taps);
}

static inline int64_t nnk_segment_count(const nnk_conv *conv) {
  return nnk_window_segments(conv) * nnk_ceil_div(conv->group_inputs, conv->floor_channels);
}

// Flooring is an AND with this.
static inline int32_t nnk_floor_mask(const nnk_conv *conv) { return -(1 << conv->floor_bits); }

// Stores the int32 that a segment's sum starts from, for inputs that have `centre` taken off
// instead of their zero point.
void nnk_pack_segment_start(const nnk_conv_plan *plan, const nnk_filter *filter,
                            nnk_segment segment, int centre, void *to);

// ---- Packing and finishing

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
