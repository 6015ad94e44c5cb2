// conv(pad(x) with zeros) => conv(x) with more padding.
#include "base/limits.h"
#include "passes/match.h"

static nnk_status fold_pad(nnk_rewriter *rw, nnk_node *conv) {
  const nnk_node *padded = conv->inputs[0];
  if (!nnk_is(padded, pad) || nnk_has_grid(padded)) return NNK_OK;
  if (padded->keep_float != conv->keep_float) {
    return nnk_decline(rw, padded, "only one of it and its reader belongs to a frame conversion");
  }
  const nnk_pad_attrs *pad = &padded->attrs.pad;
  if (pad->mode != NNK_PAD_CONSTANT || pad->value != 0) {
    return nnk_decline(rw, padded, "a convolution pads only with zeros");
  }
  if (pad->begin[0] || pad->end[0] || pad->begin[1] || pad->end[1]) {
    return nnk_decline(rw, padded, "a convolution pads only rows and columns");
  }
  nnk_node prototype = *conv;
  nnk_window *window = &prototype.attrs.conv.window;
  for (int axis = 0; axis < 2; axis++) {
    nnk_dim begin = pad->begin[2 + axis], end = pad->end[2 + axis];
    if (nnk_is_symbolic(begin) || nnk_is_symbolic(end)) return NNK_OK;
    window->pad_begin[axis] += begin;
    window->pad_end[axis] += end;
    if (nnk_max(window->pad_begin[axis], window->pad_end[axis]) > NNK_MAX_DIM) return NNK_OK;
  }
  return nnk_replace(rw, conv, nnk_rebuild_with(rw, &prototype, 0, padded->inputs[0]));
}

const nnk_pass nnk_pass_fold_pad = {
    .name = "fold-pad",
    .summary = "Makes padding with zeros part of the convolution after it",
    .root = &nnk_op_conv,
    .rewrite = fold_pad,
};
