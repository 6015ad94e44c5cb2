// One view of convolutions and matrix multiplies: each output channel is a dot product.
#pragma once

#include "ir/op.h"

static inline bool nnk_is_layer(const nnk_node *node) {
  return (nnk_is(node, conv) || nnk_is(node, matmul)) && node->dtype == NNK_F32;
}

static inline bool nnk_moves_values(const nnk_node *node) {
  return node->op->keeps_grid && node->op->keeps_grid(node);
}

// Whether this is the rounded copy of a decoded frame, which stands for the model's input.
bool nnk_rounds_frame(const nnk_node *node);
// What to call a node in a message: its tensor, or else the last ONNX node that it came from.
const char *nnk_layer_name(const nnk_node *node);

// Whether a layer's second operand is a constant that can have a weight grid.
bool nnk_has_weights(const nnk_node *layer);

typedef struct nnk_weight_layout {
  int64_t outputs, groups;
  int64_t inputs, taps;  // an output has inputs * taps weights: its columns, taps fastest
  int64_t output_stride, column_stride;
  int weight_axis;   // of the output channels in the weights
  int channel_axis;  // of the channels in the layer's input and result
  bool batched;      // several matrices share the output channels, so the strides reach only one
} nnk_weight_layout;

nnk_weight_layout nnk_weight_layout_of(const nnk_node *layer);
nnk_bounds nnk_layer_bounds(const nnk_node *layer);

// The first input channel that an output channel reads.
static inline int64_t nnk_first_input(const nnk_weight_layout *layout, int64_t output) {
  return output / (layout->outputs / layout->groups) * layout->inputs;
}

// A tensor as [outer][channels][inner], around one axis. An axis of -1 makes it all one channel.
typedef struct nnk_channel_view {
  int64_t outer, channels, inner;
} nnk_channel_view;

nnk_channel_view nnk_view_around(const nnk_shape *shape, int axis);

// The bits that a layer's weights need: 8 if no output channel spans more than 256 codes, even
// though they lie to one side and are stored in 16. It is 0 if they have no grid.
int nnk_weight_bits(const nnk_node *layer);
