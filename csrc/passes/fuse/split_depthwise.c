// depthwise(concat(a, b)) => concat(depthwise(a), depthwise(b)). The parts are then read where they
// are, and the convolutions write straight into the joined result.
#include "passes/affine.h"

enum { MAX_PARTS = 8 };

static nnk_status split_depthwise(nnk_rewriter *rw, nnk_node *conv) {
  const nnk_node *concat = conv->inputs[0], *w = conv->inputs[1];
  if (!nnk_is(concat, concat) || concat->attrs.along.axis != 1 || w->shape.dims[1] != 1)
    return NNK_OK;
  if (!nnk_is_private(concat))
    return nnk_decline(rw, conv, "its input is rounded or read elsewhere");
  if (!nnk_has_free_weights(conv) || concat->input_count > MAX_PARTS ||
      !nnk_can_fold(rw->build.graph, 2 * nnk_shape_elements(&w->shape))) {
    return NNK_OK;
  }
  for (int i = 0; i < concat->input_count; i++) {
    if (concat->inputs[i]->shape.dims[1] <= 0) return NNK_OK;  // empty or symbolic
  }
  nnk_node *parts[MAX_PARTS];
  int64_t multiplier = w->shape.dims[0] / conv->attrs.conv.groups, first = 0;
  for (int i = 0; i < concat->input_count; i++) {
    int64_t count = concat->inputs[i]->shape.dims[1] * multiplier;
    parts[i] = nnk_narrow_layer(rw, conv, concat->inputs[i], first, count);
    first += count;
  }
  rw->build.origin = concat->origin;
  return nnk_replace(rw, conv, nnk_concat(&rw->build, parts, concat->input_count, 1));
}

const nnk_pass nnk_pass_split_depthwise = {
    .name = "split-depthwise",
    .summary = "Runs a depthwise convolution on each part of a concatenation, which saves a copy",
    .root = &nnk_op_conv,
    .rewrite = split_depthwise,
};
