#include <string.h>

#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  const nnk_shape *from = &node->inputs[0]->shape, *to = &node->shape;
  node->dtype = node->inputs[0]->dtype;
  NNK_TRY(nnk_infer_declared_shape(node, diag));
  if (!nnk_shape_is_static(from) || !nnk_shape_is_static(to) ||
      nnk_shape_elements(from) == nnk_shape_elements(to))
    return NNK_OK;
  return nnk_bad_node(diag, node, "cannot reshape %s, of %lld elements, to %s, of %lld",
                      NNK_SHAPE_TEXT(graph, from), (long long)nnk_shape_elements(from),
                      NNK_SHAPE_TEXT(graph, to), (long long)nnk_shape_elements(to));
}

static nnk_status evaluate(const nnk_evaluation *e) {
  memcpy(e->out->data, e->inputs->data,
         (size_t)nnk_dense_elements(e->out) * nnk_dtype_size(e->out->dtype));
  return NNK_OK;
}

const nnk_op nnk_op_reshape = {
    .name = "reshape",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = nnk_always,
    .sizes = nnk_declared_sizes,
};
