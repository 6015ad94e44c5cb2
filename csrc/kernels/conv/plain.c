// The algorithm that takes every convolution: one sum at a time, in 64 bits.
#include <math.h>

#include "kernels/conv/algorithm.h"

typedef union term {
  float real;
  int32_t integer;  // with the zero point taken off
} term;

// An output channel as it is packed. Its weights run over (ky, kx, input channel).
typedef struct record {
  int64_t integer_bias;
  float real_bias, scale;
  term weights[];
} record;

static int64_t terms_bytes(const nnk_conv *conv) {
  return nnk_round_up(nnk_conv_terms(conv) * (int64_t)sizeof(term), sizeof(int64_t));
}

static int64_t record_offset(const nnk_conv *conv, int64_t channel) {
  return nnk_saturating_mul(channel, (int64_t)sizeof(record) + terms_bytes(conv));
}

static double prepare(nnk_conv_plan *plan) {
  const nnk_conv *conv = &plan->conv;
  int64_t channels = conv->groups * conv->group_outputs;
  plan->packed_bytes = record_offset(conv, channels);
  plan->workspace_bytes = terms_bytes(conv);
  return 1e30;  // the last resort
}

static void pack(const nnk_conv_plan *plan, const nnk_filter *filter, void *packed) {
  const nnk_conv *conv = &plan->conv;
  int64_t channel = filter->group * conv->group_outputs + filter->channel;
  record *to = (record *)((unsigned char *)packed + record_offset(conv, channel));
  to->integer_bias = filter->integer_bias;
  to->real_bias = filter->real_bias;
  to->scale = filter->scale;
  int64_t taps = conv->window.kernel[0] * conv->window.kernel[1];
  term *weight = to->weights;
  for (int64_t tap = 0; tap < taps; tap++) {
    for (int64_t c = 0; c < conv->group_inputs; c++, weight++) {
      if (nnk_conv_is_float(plan)) {
        weight->real = nnk_real_weight(filter, c * taps + tap);
      } else {
        weight->integer = nnk_integer_weight(plan, filter, c * taps + tap);
      }
    }
  }
}

// `from` is NULL in the padding.
static void read_pixel(nnk_format format, const void *from, int64_t channels, term *to) {
  for (int64_t c = 0; c < channels; c++) {
    if (!from) {
      to[c].integer = 0;
    } else if (format.dtype == NNK_F32) {
      to[c].real = ((const float *)from)[c];
    } else if (format.dtype == NNK_U8) {
      to[c].integer = ((const uint8_t *)from)[c] - format.zero_point;
    } else {
      to[c].integer = ((const int16_t *)from)[c] - format.zero_point;
    }
  }
}

static void read_window(const nnk_conv_plan *plan, const nnk_tile *in, int64_t y, int64_t x,
                        int64_t group, term *to) {
  const nnk_window *window = &plan->conv.window;
  int64_t channels = plan->conv.group_inputs;
  for (int64_t ky = 0; ky < window->kernel[0]; ky++) {
    for (int64_t kx = 0; kx < window->kernel[1]; kx++, to += channels) {
      int64_t row = y * window->stride[0] - window->pad_begin[0] + ky * window->dilation[0];
      int64_t column = x * window->stride[1] - window->pad_begin[1] + kx * window->dilation[1];
      bool inside = row >= in->box.y.begin && row < in->box.y.end && column >= in->box.x.begin &&
                    column < in->box.x.end;
      read_pixel(plan->in, inside ? nnk_tile_at(in, row, column, group * channels) : NULL, channels,
                 to);
    }
  }
}

static void store_real(const nnk_conv_plan *plan, float value, void *to) {
  float low = (float)plan->conv.low;
  float high = (float)plan->conv.high;
  if (plan->out.dtype == NNK_F32) {
    *(float *)to = value < low ? low : value > high ? high : value;
    return;
  }
  float stored = fminf(fmaxf(nearbyintf(value) + (float)plan->out.zero_point, low), high);
  if (plan->out.dtype == NNK_U8) {
    *(uint8_t *)to = (uint8_t)stored;
  } else {
    *(int16_t *)to = (int16_t)stored;
  }
}

static void store_sum(const nnk_conv_plan *plan, const term *inputs, const record *filter,
                      void *to) {
  int64_t terms = nnk_conv_terms(&plan->conv);
  if (nnk_conv_is_float(plan)) {
    double sum = filter->real_bias;
    for (int64_t i = 0; i < terms; i++) sum += (double)inputs[i].real * filter->weights[i].real;
    store_real(plan, (float)sum, to);
    return;
  }
  int64_t sum = 0;
  for (int64_t i = 0; i < terms; i++) {
    sum += (int64_t)inputs[i].integer * filter->weights[i].integer;
  }
  sum = nnk_wrapping_add(sum, filter->integer_bias);
  if (plan->out.dtype == NNK_I64) {
    *(int64_t *)to = sum;
  } else {
    store_real(plan, (float)sum * filter->scale, to);
  }
}

static void run(const nnk_conv_plan *plan, const void *packed, const nnk_tile *in,
                const nnk_tile *out, void *workspace) {
  const nnk_conv *conv = &plan->conv;
  for (int64_t y = out->box.y.begin; y < out->box.y.end; y++) {
    for (int64_t x = out->box.x.begin; x < out->box.x.end; x++) {
      for (int64_t c = out->box.c.begin; c < out->box.c.end; c++) {
        if (c == out->box.c.begin || c % conv->group_outputs == 0) {
          read_window(plan, in, y, x, c / conv->group_outputs, workspace);
        }
        const void *filter = (const unsigned char *)packed + record_offset(conv, c);
        store_sum(plan, workspace, filter, nnk_tile_at(out, y, x, c));
      }
    }
  }
}

const nnk_conv_algorithm nnk_conv_plain = {"plain", prepare, pack, run};
