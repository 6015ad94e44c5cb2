// The ends of a graph that goes to a vendor's compiler with frames for ports. These two are not
// primitives: they can be written as ONNX, but not run or stored. attrs.frame is the frame.
//
// On the side of the real values, a frame's bytes are in their own order and have four axes:
// [1, components, height, width], or [1, height, width, components] if they are interleaved, or
// [1, 3, height / 2, width] for 4:2:0.
#pragma once

#include "ir/op.h"

// From an input of the graph to the real values that its bytes have on the node's grid.
extern const nnk_op nnk_op_dequantize;
// From real values to an output of the graph: rounds them to bytes, and saturates.
extern const nnk_op nnk_op_quantize;

static inline bool nnk_frame_is_interleaved(const nnk_frame *frame) {
  return nnk_frame_layout_of(frame).rank == 3 && frame->format != NNK_PIXELS_PLANAR;
}
