// conv_transpose(x, w) => crop(interleave(conv(x, w'))).
//
// Along an axis, tap k carries input i to position i * stride + k * dilation. Write k * dilation as
// lag * stride + phase: each phase of the result is then a plain convolution over the lags. The
// phases are extra output channels, and interleaving them is a pixel shuffle.
#include "passes/decompose/conv_transpose.h"

typedef struct axis_plan {
  int64_t taps, dilation, pad_begin, pad_end;  // of the plain convolution
  int64_t last_lag;
  int64_t shift;  // zeros before the transposed kernel's first tap
  int64_t crop;   // interleaved positions before the result's first
} axis_plan;

static axis_plan plan_axis(const nnk_window *window, int axis, bool aligned) {
  int64_t stride = window->stride[axis], dilation = window->dilation[axis];
  int64_t begin = window->pad_begin[axis];
  int64_t shift = aligned ? nnk_round_up(begin, stride) - begin : 0;
  int64_t reach = (window->kernel[axis] - 1) * dilation + shift, spacing = 0;
  for (int64_t k = 1; k < window->kernel[axis]; k++) {
    spacing = nnk_gcd(spacing, (k * dilation + shift) / stride);
  }
  axis_plan plan = {.dilation = nnk_max(spacing, 1), .last_lag = reach / stride, .shift = shift};
  int64_t first = nnk_min(nnk_floor_div(begin + shift, stride), plan.last_lag);
  plan.taps = (plan.last_lag / plan.dilation) + 1;
  plan.pad_begin = plan.last_lag - first;
  plan.pad_end = nnk_max(nnk_floor_div(reach - window->pad_end[axis], stride), 0);
  plan.crop = begin + shift - (first * stride);
  return plan;
}

// Cuts x, or pads it with zeros, to `size` along its last axis.
static nnk_node *resize_last(nnk_builder *b, nnk_node *x, int64_t size) {
  if (!x) return NULL;
  int last = x->shape.rank - 1;
  if (size <= x->shape.dims[last]) return nnk_slice_axis(b, x, last, 0, size, 1);
  nnk_pad_attrs pad = {.mode = NNK_PAD_CONSTANT};
  pad.end[last] = size - x->shape.dims[last];
  return nnk_pad(b, x, &pad);
}

// [rows, kernel] => [rows, taps, stride]. Reads w as that many rows, whatever its shape.
static nnk_node *split_phases(nnk_builder *b, nnk_node *w, nnk_dim rows, const nnk_window *window,
                              const axis_plan *plans, int axis) {
  axis_plan plan = plans[axis];
  int64_t kernel = window->kernel[axis], stride = window->stride[axis];
  int64_t dilation = window->dilation[axis];
  w = resize_last(b, nnk_reshape(b, w, &(nnk_shape){3, {rows, kernel, 1}}), dilation);
  w = nnk_reshape(b, w, &(nnk_shape){2, {rows, kernel * dilation}});
  if (plan.shift > 0)
    w = nnk_pad(b, w, &(nnk_pad_attrs){.mode = NNK_PAD_CONSTANT, .begin = {0, plan.shift}});
  w = resize_last(b, w, (plan.last_lag + 1) * stride);
  w = nnk_reshape(b, w, &(nnk_shape){3, {rows, plan.last_lag + 1, stride}});
  return nnk_slice_axis(b, w, 1, plan.last_lag, plan.taps, -plan.dilation);
}

static nnk_dim times(nnk_builder *b, nnk_dim x, nnk_dim y) {
  return nnk_dim_apply(b, NNK_DIM_MUL, x, y);
}

// Output channels are ordered (group, row phase, column phase, channel), which keeps the channels
// of one pixel together.
static nnk_node *phase_weights(nnk_builder *b, const nnk_node *layer, const axis_plan *plans) {
  const nnk_window *window = &layer->attrs.conv.window;
  nnk_node *w = layer->inputs[1];
  int64_t groups = layer->attrs.conv.groups, down = window->stride[0], across = window->stride[1];
  nnk_dim inputs = nnk_dim_apply(b, NNK_DIM_FLOOR_DIV, w->shape.dims[0], groups);
  nnk_dim outputs = w->shape.dims[1], pairs = times(b, w->shape.dims[0], outputs);
  int64_t height = plans[0].taps, width = plans[1].taps;

  w = split_phases(b, w, times(b, pairs, window->kernel[0]), window, plans, 1);
  w = nnk_reshape(b, w, &(nnk_shape){3, {pairs, window->kernel[0], width * across}});
  w = split_phases(b, nnk_move_axis(b, w, 1, 2), times(b, pairs, width * across), window, plans, 0);
  w = nnk_reshape(b, w, &(nnk_shape){7, {groups, inputs, outputs, width, across, height, down}});
  w = nnk_transpose(b, w, (const int64_t[NNK_MAX_RANK]){0, 6, 4, 2, 1, 5, 3});
  nnk_dim channels = times(b, layer->shape.dims[1], down * across);
  return nnk_reshape(b, w, &(nnk_shape){4, {channels, inputs, height, width}});
}

// The channel of `layer` that a channel of the plain convolution is one phase of.
static int64_t source_channel(const nnk_node *layer, int64_t channel) {
  const int64_t *stride = layer->attrs.conv.window.stride;
  int64_t per_group = layer->inputs[1]->shape.dims[1];
  return (channel / (per_group * stride[0] * stride[1]) * per_group) + (channel % per_group);
}

static nnk_node *phase_bias(nnk_builder *b, const nnk_node *layer, int64_t channels) {
  void *room = NULL;
  nnk_node *bias = nnk_constant(b, NNK_F32, &(nnk_shape){1, {channels}}, NULL, &room);
  for (int64_t c = 0; bias && c < channels; c++) {
    ((float *)room)[c] = (float)nnk_real_at(layer->inputs[2], source_channel(layer, c));
  }
  return bias;
}

// Gives `w` the weight grid of the layer's weights, if each output channel has one scale there.
static nnk_node *with_weight_grid(nnk_rewriter *rw, const nnk_node *layer, nnk_node *w) {
  const nnk_node *old = layer->inputs[1];
  nnk_weight_grid grid = old->weights;
  if (!w || !grid.bits || !nnk_is(w, constant)) return w;
  int64_t per_group = old->shape.dims[1], inputs = w->shape.dims[1];
  for (int64_t i = 0; grid.axis != 1 && i < old->shape.dims[grid.axis]; i++) {
    if (grid.scales[i] != grid.scales[grid.axis == 0 ? i - (i % inputs) : 0]) return w;
  }
  float *scales = NNK_NEW(&rw->build.graph->arena, float, w->shape.dims[0]);
  if (!scales) return nnk_refuse(&rw->build, NNK_NO_MEMORY, "out of memory");
  for (int64_t c = 0; c < w->shape.dims[0]; c++) {
    int64_t channel = source_channel(layer, c);
    int64_t first_input = grid.axis == 0 ? channel / per_group * inputs : 0;
    scales[c] = grid.scales[grid.axis == 1 ? channel % per_group : first_input];
  }
  nnk_node marked = *w;
  marked.weights = (nnk_weight_grid){grid.bits, 0, scales};
  return nnk_rebuild(rw, &marked);
}

static nnk_node *interleave(nnk_builder *b, const nnk_node *layer, nnk_node *y) {
  const int64_t *stride = layer->attrs.conv.window.stride;
  if (!y || stride[0] * stride[1] == 1) return y;
  nnk_dim batch = y->shape.dims[0], height = y->shape.dims[2], width = y->shape.dims[3];
  nnk_dim images = times(b, batch, layer->attrs.conv.groups);
  nnk_dim per_group = layer->inputs[1]->shape.dims[1];
  y = nnk_reshape(b, y, &(nnk_shape){6, {images, stride[0], stride[1], per_group, height, width}});
  y = nnk_transpose(b, y, (const int64_t[NNK_MAX_RANK]){0, 3, 4, 1, 5, 2});
  nnk_shape whole = {
      4, {batch, layer->shape.dims[1], times(b, height, stride[0]), times(b, width, stride[1])}};
  return nnk_reshape(b, y, &whole);
}

static bool has_whole_strides(const nnk_node *layer) {
  const nnk_window *window = &layer->attrs.conv.window;
  for (int axis = 0; axis < 2; axis++) {
    if (window->pad_begin[axis] < 0 || layer->shape.dims[2 + axis] % window->stride[axis])
      return false;
  }
  return true;
}

nnk_status nnk_decompose_conv_transpose(nnk_rewriter *rw, nnk_node *layer, bool spares_crop) {
  nnk_builder *b = &rw->build;
  nnk_node conv = *layer;
  nnk_window *window = &conv.attrs.conv.window;
  nnk_slice_attrs crop = {.step = {1, 1, 1, 1}};
  for (int axis = 0; axis < 4; axis++) crop.size[axis] = layer->shape.dims[axis];
  bool aligned = spares_crop && has_whole_strides(layer);
  axis_plan plans[2];
  for (int axis = 0; axis < 2; axis++) {
    axis_plan plan = plans[axis] = plan_axis(&layer->attrs.conv.window, axis, aligned);
    window->kernel[axis] = plan.taps;
    window->stride[axis] = 1;
    window->dilation[axis] = plan.dilation;
    window->pad_begin[axis] = plan.pad_begin;
    window->pad_end[axis] = plan.pad_end;
    crop.start[2 + axis] = plan.crop;
  }
  nnk_node *w = with_weight_grid(rw, layer, phase_weights(b, layer, plans));
  if (!w) return b->status;
  nnk_node *inputs[3] = {layer->inputs[0], w};
  if (layer->input_count > 2) inputs[2] = phase_bias(b, layer, w->shape.dims[0]);
  conv.op = &nnk_op_conv;
  conv.inputs = inputs;
  nnk_node *y = interleave(b, layer, nnk_rebuild(rw, &conv));
  return nnk_replace(rw, layer, nnk_slice(b, y, &crop));
}

static nnk_status decompose_conv_transpose(nnk_rewriter *rw, nnk_node *layer) {
  return nnk_decompose_conv_transpose(rw, layer, false);
}

const nnk_pass nnk_pass_decompose_conv_transpose = {
    .name = "decompose-conv-transpose",
    .summary = "Writes a transposed convolution as a plain one and a pixel shuffle",
    .root = &nnk_op_conv_transpose,
    .rewrite = decompose_conv_transpose,
};
