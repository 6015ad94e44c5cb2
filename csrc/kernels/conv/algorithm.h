// What the convolution algorithms share. docs/kernels.md describes each of them.
#pragma once

#include "kernels/conv.h"

// One output channel's parameters, as nnk_conv_pack receives them.
typedef struct nnk_filter {
  int64_t group, channel;        // the channel counts from the start of its group
  const unsigned char *weights;  // over (input channel, ky, kx)
  ptrdiff_t stride;              // bytes from one weight to the next
  int64_t integer_bias;
  float real_bias, scale;
} nnk_filter;

typedef struct nnk_conv_algorithm {
  const char *name;
  // Sets the plan's sizes and returns an estimate of the cycles for one output pixel, or
  // NNK_UNSUITED if the algorithm cannot compute this convolution.
  double (*prepare)(nnk_conv_plan *plan);
  void (*pack)(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed);
  void (*run)(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
              const nnk_tile *out, void *workspace);
} nnk_conv_algorithm;

#define NNK_UNSUITED (-1.0)

extern const nnk_conv_algorithm nnk_conv_plain;
extern const nnk_conv_algorithm *const nnk_conv_algorithms[];  // ends with NULL

static inline bool nnk_conv_is_float(const nnk_conv_plan *plan) {
  return plan->in.dtype == NNK_F32;
}

// How many products make one sum. Saturates.
static inline int64_t nnk_conv_terms(const nnk_conv *conv) {
  return nnk_saturating_mul(conv->group_inputs, conv->window.kernel[0] * conv->window.kernel[1]);
}

static inline float nnk_real_weight(const nnk_filter *filter, int64_t index) {
  return *(const float *)(filter->weights + index * filter->stride);
}

// With the zero point taken off.
static inline int32_t nnk_integer_weight(const nnk_conv_plan *plan, const nnk_filter *filter,
                                         int64_t index) {
  const void *weight = filter->weights + index * filter->stride;
  if (plan->weights.dtype == NNK_I8) return *(const int8_t *)weight - plan->weights.zero_point;
  if (plan->weights.dtype == NNK_U8) return *(const uint8_t *)weight - plan->weights.zero_point;
  return *(const int16_t *)weight - plan->weights.zero_point;
}

// Only a damaged program has a bias so large that this wraps.
static inline int64_t nnk_wrapping_add(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a + (uint64_t)b);
}

// The output channels of `group` that `channels` holds, counted from the group's first.
static inline nnk_span nnk_group_channels(const nnk_conv *conv, nnk_span channels, int64_t group) {
  int64_t first = group * conv->group_outputs;
  return (nnk_span){nnk_max(channels.begin - first, 0),
                    nnk_min(channels.end - first, conv->group_outputs)};
}
