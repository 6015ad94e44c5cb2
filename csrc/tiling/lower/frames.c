// Frames: decoding is a load, and encoding a store.
#include "tiling/lower/lower.h"

// The frame's dense array, as an image with a pixel for each block.
static nnk_access blocks_of(nnk_lowering *lw, nnk_value *stored) {
  const nnk_frame *frame = &lw->node->attrs.frame;
  nnk_access access = nnk_read_dense(lw, stored);
  int64_t block = nnk_frame_layout_of(frame).block, offset = access.view.offset;
  access.shape[NNK_Y] = frame->height / block;
  access.shape[NNK_X] = frame->width / block;
  access.shape[NNK_C] /= access.shape[NNK_Y] * access.shape[NNK_X];
  access.view = nnk_dense_view(NNK_AXES, access.shape);
  access.view.offset = offset;
  return access;
}

nnk_value nnk_lower_decode_frame(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  nnk_parameters parameters = {0};
  parameters.frame = node->attrs.frame;
  nnk_access stored = blocks_of(lw, nnk_value_of(lw, 0));
  nnk_layout layout = nnk_default_layout(&node->shape, !parameters.frame.channels_last);
  nnk_lowered_op op = {.kind = &nnk_stage_decode,
                       .parameters = &parameters,
                       .operand_count = 1,
                       .operands = &stored};
  return nnk_compute(lw, op, nnk_stored_format(node), &layout, &node->shape);
}

nnk_value nnk_lower_encode_frame(nnk_lowering *lw) {
  const nnk_node *node = lw->node;
  nnk_parameters parameters = {0};
  parameters.frame = node->attrs.frame;
  nnk_value *x = nnk_value_of(lw, 0);
  nnk_layout layout = nnk_default_layout(&x->shape, !parameters.frame.channels_last);
  nnk_access tensor = nnk_read(lw, x, &layout);
  nnk_value stored = nnk_flat_value(lw, nnk_plain_format(node->dtype), &node->shape);
  nnk_add_lowered_op(lw, (nnk_lowered_op){.kind = &nnk_stage_encode,
                                          .parameters = &parameters,
                                          .out = blocks_of(lw, &stored),
                                          .operand_count = 1,
                                          .operands = &tensor});
  return stored;
}
