// DepthwiseConv2DBackpropInput(filter, gradient) => Conv2DBackpropInput, the grouped transposed
// convolution, with the filter regrouped so that each of its kernels is an output channel.
#include <stdio.h>

#include "passes/pass.h"

enum { MAX_GROUPS = 65535 };

typedef struct fault {
  nnk_status status;  // NNK_OK for none
  char reason[400];
} fault;

static NNK_PRINTF(2, 3) fault found(nnk_status status, const char *format, ...) {
  fault f = {status};
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(f.reason, sizeof f.reason, format, arguments);
  va_end(arguments);
  return f;
}

static const nnk_depthwise_gradient_attrs *attrs_of(const nnk_node *node) {
  return &node->attrs.depthwise_gradient;
}

// [channels * multiplier, 1, height, width], whatever the filter's format.
static nnk_shape grouped_shape(const nnk_node *node) {
  const nnk_dim *dims = node->inputs[0]->shape.dims;
  if (attrs_of(node)->filter_format == NNK_FILTER_HWCN) {
    return (nnk_shape){4, {dims[2] * dims[3], 1, dims[0], dims[1]}};
  }
  return (nnk_shape){4, {dims[0] * dims[1], 1, dims[2], dims[3]}};
}

static nnk_shape channels_first(const nnk_node *node, const nnk_shape *shape) {
  const nnk_dim *dims = shape->dims;
  return attrs_of(node)->channels_last ? (nnk_shape){4, {dims[0], dims[3], dims[1], dims[2]}}
                                       : *shape;
}

static fault check_form(const nnk_graph *graph, const nnk_node *node) {
  const nnk_depthwise_gradient_attrs *attrs = attrs_of(node);
  const nnk_shape *filter = &node->inputs[0]->shape;
  nnk_shape_text shape = nnk_shape_format(&graph->symbols, filter);
  if (attrs->groups < 1 || attrs->groups > MAX_GROUPS) {
    return found(attrs->groups < 1 ? NNK_BAD_MODEL : NNK_UNSUPPORTED,
                 "groups is %lld, and must be from 1 to %d", (long long)attrs->groups, MAX_GROUPS);
  }
  if (filter->rank != 4)
    return found(NNK_BAD_MODEL, "the filter is %s, and must be 4-D", shape.text);
  if (!nnk_shape_is_static(filter)) {
    return found(NNK_UNSUPPORTED, "the filter's shape %s is dynamic. Fix it with `shapes`",
                 shape.text);
  }
  if (nnk_shape_elements(filter) == 0) {
    return found(NNK_BAD_MODEL, "the filter is %s, which has an empty dimension", shape.text);
  }
  if (attrs->filter_format == NNK_FILTER_OTHER) {
    return found(NNK_UNSUPPORTED,
                 "filter_format must be NCHW or HWCN. Transpose the filter to one");
  }
  if (attrs->channels_last != attrs->output_channels_last) {
    return found(NNK_UNSUPPORTED, "data_format and output_format differ. Add a Transpose instead");
  }
  if (grouped_shape(node).dims[0] % attrs->groups != 0) {
    return found(NNK_BAD_MODEL, "the kernels of the filter %s do not divide into %lld groups",
                 shape.text, (long long)attrs->groups);
  }
  return (fault){NNK_OK};
}

// The rows or columns of the forward convolution's padded input that lie beyond its first window.
static nnk_dim room_along(nnk_builder *b, const nnk_node *node, int axis) {
  const nnk_window *window = &attrs_of(node)->window;
  int64_t reach = ((grouped_shape(node).dims[2 + axis] - 1) * window->dilation[axis]) + 1;
  return nnk_dim_apply(b, NNK_DIM_ADD, channels_first(node, &node->shape).dims[2 + axis],
                       window->pad_begin[axis] + window->pad_end[axis] - reach);
}

// The shape of the forward convolution's result, channels first.
static nnk_shape gradient_shape(nnk_builder *b, const nnk_node *node) {
  nnk_shape shape = {4, {node->shape.dims[0], grouped_shape(node).dims[0]}};
  for (int axis = 0; axis < 2; axis++) {
    int64_t stride = attrs_of(node)->window.stride[axis];
    nnk_dim steps = nnk_dim_apply(b, NNK_DIM_FLOOR_DIV, room_along(b, node, axis), stride);
    shape.dims[2 + axis] = nnk_dim_apply(b, NNK_DIM_ADD, steps, 1);
  }
  return shape;
}

static bool conflict(nnk_dim a, nnk_dim b) {
  return a != b && !nnk_is_symbolic(a) && !nnk_is_symbolic(b);
}

static fault check_sizes(nnk_builder *b, const nnk_node *node) {
  const nnk_shape *given = &node->inputs[1]->shape;
  nnk_dim channels = channels_first(node, &node->shape).dims[1];
  if (conflict(channels, attrs_of(node)->groups)) {
    return found(NNK_BAD_MODEL, "input_size has %lld channels, but groups is %lld",
                 (long long)channels, (long long)attrs_of(node)->groups);
  }
  nnk_shape wanted = gradient_shape(b, node);
  bool fits = given->rank == 4;
  for (int axis = 0; fits && axis < 4; axis++) {
    nnk_dim size = wanted.dims[axis];
    fits = !conflict(channels_first(node, given).dims[axis], size) &&
           (axis < 2 || size > 0 || nnk_is_symbolic(size));
  }
  if (fits) return (fault){NNK_OK};
  return found(NNK_BAD_MODEL,
               "the gradient is %s, but input_size, the filter, strides, dilations and pads give "
               "%s (channels first)",
               nnk_shape_format(&b->graph->symbols, given).text,
               nnk_shape_format(&b->graph->symbols, &wanted).text);
}

static fault check(nnk_builder *b, const nnk_node *node) {
  fault f = check_form(b->graph, node);
  return f.status != NNK_OK ? f : check_sizes(b, node);
}

// The filter in its own format, with channels and multiplier as one axis.
static nnk_node *regrouped_filter(nnk_builder *b, const nnk_node *node) {
  nnk_node *filter = node->inputs[0];
  nnk_shape grouped = grouped_shape(node);
  const nnk_dim *dims = grouped.dims;
  if (attrs_of(node)->filter_format == NNK_FILTER_HWCN) {
    return nnk_reshape(b, filter, &(nnk_shape){4, {dims[2], dims[3], 1, dims[0]}});
  }
  if (nnk_shape_equal(&filter->shape, &grouped)) return filter;
  return nnk_reshape(b, nnk_move_axis(b, filter, 0, 1), &grouped);
}

// Each reshape changes one size, so binding a symbolic size to any other value is an error.
static nnk_node *constrained(nnk_builder *b, nnk_node *x, const nnk_shape *wanted) {
  for (int axis = 0; x && axis < wanted->rank; axis++) {
    nnk_shape shape = x->shape;
    shape.dims[axis] = wanted->dims[axis];
    x = nnk_reshape(b, x, &shape);
  }
  return x;
}

static nnk_status decompose(nnk_rewriter *rw, nnk_node *node) {
  nnk_builder *b = &rw->build;
  const nnk_depthwise_gradient_attrs *attrs = attrs_of(node);
  nnk_node *w = regrouped_filter(b, node), *gradient = node->inputs[1];
  if (attrs->filter_format == NNK_FILTER_HWCN) {
    w = nnk_transpose(b, w, (const int64_t[NNK_MAX_RANK]){3, 2, 0, 1});
  }
  if (attrs->channels_last) gradient = nnk_move_axis(b, gradient, 3, 1);
  nnk_shape wanted = gradient_shape(b, node), size = channels_first(node, &node->shape);
  gradient = constrained(b, gradient, &wanted);

  // The last rows and columns, which no forward window reached, are output padding. While their
  // number is unknown, make the most there can be and crop.
  nnk_window window = attrs->window;
  for (int axis = 0; axis < 2; axis++) {
    nnk_dim room = room_along(b, node, axis);
    window.pad_end[axis] -=
        nnk_is_symbolic(room) ? window.stride[axis] - 1 : room % window.stride[axis];
  }
  nnk_node *y = nnk_convolve_transposed(b, gradient, w, NULL, &window, attrs->groups);
  if (y && nnk_is(y, conv_transpose)) y->attrs.conv.from_depthwise = attrs->from_depthwise;
  y = nnk_rounded(rw, y, node->grid);
  for (int axis = 2; axis < 4; axis++) y = nnk_slice_axis(b, y, axis, 0, size.dims[axis], 1);
  y = constrained(b, y, &size);
  return nnk_replace(rw, node, attrs->channels_last ? nnk_move_axis(b, y, 1, 3) : y);
}

static nnk_status decompose_or_decline(nnk_rewriter *rw, nnk_node *node) {
  fault f = check(&rw->build, node);
  if (f.status != NNK_OK) return nnk_decline(rw, node, "%s", f.reason);
  if (!rw->target || !rw->target->has.native_depthwise_gradient) return decompose(rw, node);
  nnk_node *filter = regrouped_filter(&rw->build, node);
  if (filter == node->inputs[0]) return nnk_decline(rw, node, "the target has an engine for it");
  return nnk_replace(rw, node, nnk_rebuild_with(rw, node, 0, filter));
}

static nnk_status decompose_or_refuse(nnk_rewriter *rw, nnk_node *node) {
  fault f = check(&rw->build, node);
  if (f.status == NNK_OK) return decompose(rw, node);
  return nnk_fail_at(rw->build.diag, node, f.status, "%s", f.reason);
}

const nnk_pass nnk_pass_decompose_depthwise_backprop = {
    .name = "decompose-depthwise-backprop",
    .summary = "Writes DepthwiseConv2DBackpropInput as the grouped Conv2DBackpropInput",
    .root = &nnk_op_depthwise_gradient,
    .rewrite = decompose_or_decline,
};

const nnk_pass nnk_pass_lower_depthwise_backprop = {
    .name = "decompose-depthwise-backprop",
    .root = &nnk_op_depthwise_gradient,
    .rewrite = decompose_or_refuse,
};
