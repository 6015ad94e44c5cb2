// dequantize and quantize: ONNX's operators at the ends of a graph that goes to a vendor's
// compiler.
#include "ir/codes.h"

#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  const nnk_frame *f = &node->attrs.frame;
  nnk_frame_layout layout = nnk_frame_layout_of(f);
  bool reads_bytes = nnk_is(node, dequantize);
  NNK_TRY(nnk_expect_dtype(node, 0, reads_bytes ? NNK_U8 : NNK_F32, diag));
  node->dtype = reads_bytes ? NNK_F32 : NNK_U8;
  if (!reads_bytes) {
    node->shape = (nnk_shape){layout.rank, {layout.shape[0], layout.shape[1], layout.shape[2]}};
  } else if (nnk_frame_is_interleaved(f)) {
    node->shape = (nnk_shape){4, {1, f->height, f->width, layout.components}};
  } else {
    node->shape = (nnk_shape){4, {1, layout.components, f->height / layout.block, f->width}};
  }
  return NNK_OK;
}

const nnk_op nnk_op_dequantize = {
    .name = "dequantize",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
};

const nnk_op nnk_op_quantize = {
    .name = "quantize",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
};
