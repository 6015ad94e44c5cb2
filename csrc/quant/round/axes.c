// Following the channel axis from the layers that make it through the rest of the graph.
#include "quant/quantizer.h"

static int axis_through_reshape(const nnk_node *node, int axis) {
  nnk_channel_view before = nnk_view_around(&node->inputs[0]->shape, axis);
  // A lone channel may go to any axis of size 1, and a convolution would want it here.
  if (before.channels == 1 && node->shape.rank == 4 && node->shape.dims[1] == 1) return 1;
  for (int i = 0; i < node->shape.rank; i++) {
    nnk_channel_view after = nnk_view_around(&node->shape, i);
    if (after.outer == before.outer && after.channels == before.channels) return i;
  }
  return -1;
}

static int axis_through_transpose(const nnk_node *node, int axis) {
  int after = 0;
  while (node->attrs.transpose.order[after] != axis) after++;
  return after;
}

static int axis_through_reduce(const nnk_reduce_attrs *reduce, int axis) {
  if (reduce->axes >> axis & 1 || reduce->kind > NNK_REDUCE_MIN) return -1;
  int after = axis;
  for (int i = 0; i < axis && !reduce->keepdims; i++) after -= (int)(reduce->axes >> i & 1);
  return after;
}

static bool resamples_axis(const nnk_resample_attrs *resample, int axis) {
  return resample->axes[0] == axis || (resample->axis_count > 1 && resample->axes[1] == axis);
}

int nnk_axis_through(const nnk_node *node, int axis) {
  const nnk_attrs *attrs = &node->attrs;
  if (axis < 0 || node->keep_float) return -1;
  if (nnk_is(node, reshape)) return axis_through_reshape(node, axis);
  if (nnk_is(node, transpose)) return axis_through_transpose(node, axis);
  if (nnk_is(node, reduce)) return axis_through_reduce(&attrs->reduce, axis);
  bool passes = nnk_is(node, slice) || (nnk_is(node, pool) && axis < 2) ||
                (nnk_is(node, concat) && attrs->along.axis == axis) ||
                (nnk_is(node, resample) && !resamples_axis(&attrs->resample, axis)) ||
                (nnk_is(node, pad) && nnk_moves_values(node) && attrs->pad.begin[axis] == 0 &&
                 attrs->pad.end[axis] == 0);
  return passes ? axis : -1;
}

static int find_axis(const nnk_quantizer *q, const nnk_node *node) {
  if (nnk_is_layer(node)) return nnk_weight_layout_of(node).channel_axis;
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *x = node->inputs[i];
    int axis = nnk_notes_of(q, x)->axis;
    if (axis < 0) continue;
    int after = nnk_axis_through(node, axis);
    if (nnk_is(node, map) || nnk_is(node, normalize))
      after = axis + node->shape.rank - x->shape.rank;
    if (after >= 0) return after;
  }
  return -1;
}

void nnk_find_channel_axes(nnk_quantizer *q) {
  q->notes[q->note_count].axis = -1;
  NNK_FOR_NODES(node, q->graph) {
    nnk_notes_of(q, node)->axis = node->dtype == NNK_F32 ? find_axis(q, node) : -1;
  }
}
