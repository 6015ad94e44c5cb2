// What the convolution algorithms share. docs/kernels.md describes each of them.
#pragma once

#include <string.h>

#include "base/arena.h"
#include "kernels/conv.h"
#include "kernels/conv/microkernels.h"

// One output channel's parameters, as nnk_conv_pack receives them.
typedef struct nnk_filter {
  int64_t group, channel;             // the channel counts from the start of its group
  const unsigned char *weights;       // over (input channel, ky, kx)
  ptrdiff_t stride;                   // bytes from one weight to the next
  int64_t integer_bias, integer_sum;  // the second is of the weights, less their zero point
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
  // As nnk_conv_borrow, for plans of one algorithm, instruction set and shape of weights. NULL if
  // the weights are no larger than a few biases.
  bool (*borrow)(nnk_conv_plan *plan, const nnk_conv_plan *lender, int64_t distance);
  // NULL if `pack` does it. Otherwise it packs the weights of `count` channels from the filter's
  // on, which lie in one aligned block of NNK_PACKED_TOGETHER, after `pack` has done the rest.
  void (*pack_weights)(const nnk_conv_plan *plan, const nnk_filter *first, int count, void *packed);
  // As nnk_conv_unpack. NULL if it cannot.
  void (*unpack)(const nnk_conv_plan *plan, const void *packed, void *weights);
  // Packs floats that have no bias all at once, if it can; attention packs them in every run. May
  // be NULL.
  bool (*pack_matrix)(const nnk_conv_plan *plan, const nnk_tile *weights, void *packed);
  // As nnk_conv_takes_epilogues for a plan with NNK_F32 results, and nnk_conv_run_into for one that
  // does. Both are NULL if none does.
  bool (*takes_epilogues)(const nnk_conv_plan *plan);
  bool (*run_into)(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                   nnk_epilogue *epilogue, void *workspace);
} nnk_conv_algorithm;

enum { NNK_PACKED_TOGETHER = 16 };

#define NNK_UNSUITED (-1.0)

// Lets `prepare` keep a struct in the plan, so that no call has to work it out again.
#define NNK_KEPT_IN_PLAN(type)                                                     \
  _Static_assert(sizeof(type) <= sizeof((nnk_conv_plan *)0)->layout, "too large"); \
  static inline const type *type##_of(const nnk_conv_plan *plan) {                 \
    return (const type *)plan->layout;                                             \
  }                                                                                \
  static inline void keep_##type(nnk_conv_plan *plan, const type *kept) {          \
    *(type *)plan->layout = *kept;                                                 \
  }

extern const nnk_conv_algorithm nnk_conv_direct, nnk_conv_inner, nnk_conv_depthwise,
    nnk_conv_winograd_2, nnk_conv_winograd_4, nnk_conv_floored, nnk_conv_halves, nnk_conv_narrow;
extern const nnk_conv_algorithm *const nnk_conv_algorithms[];  // ends with NULL

static inline bool nnk_conv_is_float(const nnk_conv_plan *plan) {
  return plan->in.dtype == NNK_F32;
}

static inline bool nnk_is_3x3_at_stride_1(const nnk_window *window) {
  return window->kernel[0] == 3 && window->kernel[1] == 3 &&
         window->stride[0] * window->stride[1] == 1;
}

static inline bool nnk_suits_winograd(const nnk_conv *conv) {
  return conv->groups == 1 && !conv->floor_channels && nnk_is_3x3_at_stride_1(&conv->window);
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

static inline __attribute__((always_inline)) void nnk_widen_weights(int32_t *restrict to,
                                                                    const void *from,
                                                                    nnk_format format, int count) {
  if (format.dtype == NNK_I8)
    for (int i = 0; i < count; i++) to[i] = ((const int8_t *)from)[i] - format.zero_point;
  else if (format.dtype == NNK_U8)
    for (int i = 0; i < count; i++) to[i] = ((const uint8_t *)from)[i] - format.zero_point;
  else
    for (int i = 0; i < count; i++) to[i] = ((const int16_t *)from)[i] - format.zero_point;
}

// One weight of each of `count` adjacent channels. A constant count makes vector code.
static inline void nnk_integer_weights(const nnk_conv_plan *plan, const nnk_filter *first,
                                       int64_t index, int count, int32_t *to) {
  const unsigned char *from = first->weights + index * first->stride;
  if (count == NNK_PACKED_TOGETHER)
    nnk_widen_weights(to, from, plan->weights, NNK_PACKED_TOGETHER);
  else
    nnk_widen_weights(to, from, plan->weights, count);
}

// Where a weight is among all the weights, as nnk_conv_unpack writes them.
static inline int64_t nnk_weight_position(const nnk_conv *conv, int64_t index, int64_t group,
                                          int64_t channel) {
  return (index * conv->groups + group) * conv->group_outputs + channel;
}

// Undoes nnk_integer_weight.
static inline void nnk_unpack_integer(const nnk_conv_plan *plan, void *weights, int64_t position,
                                      int32_t weight) {
  int16_t stored = (int16_t)(weight + plan->weights.zero_point);
  if (plan->weights.dtype == NNK_I16)
    memcpy((unsigned char *)weights + 2 * position, &stored, sizeof stored);
  else
    ((unsigned char *)weights)[position] = (unsigned char)stored;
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

static inline nnk_span nnk_span_from(int64_t begin, int64_t most, int64_t end) {
  return (nnk_span){begin, nnk_min(begin + most, end)};
}

static inline nnk_span nnk_rest_of_block(int64_t channel, int64_t block, int64_t end) {
  return nnk_span_from(channel, block - (channel & (block - 1)), end);
}

typedef void nnk_panel_packer(const nnk_conv_plan *plan, const nnk_filter *first, int count,
                              unsigned char *packed);

// Cuts adjacent channels at the ends of panels.
static inline void nnk_each_panel(const nnk_conv_plan *plan, const nnk_filter *first, int count,
                                  int64_t panel, nnk_panel_packer *pack, unsigned char *packed) {
  nnk_filter next = *first;
  for (int64_t end = next.channel + count; next.channel < end;) {
    int some = (int)nnk_length(nnk_rest_of_block(next.channel, panel, end));
    pack(plan, &next, some, packed);
    next.channel += some;
    next.weights += (size_t)some * nnk_dtype_size(plan->weights.dtype);
  }
}

// The aligned offset that follows `bytes` at `offset` and their slack. Saturates.
static inline int64_t nnk_conv_then(int64_t offset, int64_t bytes) {
  int64_t end = nnk_saturating_add(offset, bytes);
  return nnk_saturating_add(end, NNK_SLACK + NNK_ALIGNMENT - 1) & -NNK_ALIGNMENT;
}

// The cycles lost to each pass over packed weights that do not stay in the L2 cache.
static inline double nnk_fetch_cycles(int64_t bytes) {
  if (bytes < NNK_FETCH_FREE_BYTES) return 0;
  return (double)bytes / (bytes < NNK_FETCH_NEAR_BYTES ? NNK_FETCH_NEAR_RATE : NNK_FETCH_FAR_RATE);
}

static inline bool nnk_has_small_boxes(const nnk_conv_plan *plan) {
  return plan->rows <= NNK_SMALL_MAP && plan->columns <= NNK_SMALL_MAP;
}

// The values of an 8- or 16-bit operand type; empty for any other.
static inline nnk_span nnk_range_of(nnk_dtype dtype) {
  if (dtype == NNK_U8) return (nnk_span){0, UINT8_MAX + 1};
  if (dtype == NNK_I8) return (nnk_span){INT8_MIN, INT8_MAX + 1};
  if (dtype == NNK_I16) return (nnk_span){INT16_MIN, INT16_MAX + 1};
  return (nnk_span){0, 0};
}
