#include <string.h>

#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  const nnk_shape *from = &node->inputs[0]->shape, *to = &node->shape;
  node->dtype = node->inputs[0]->dtype;
  NNK_TRY(nnk_infer_declared_shape(node, diag));
  bool fits = from->rank <= to->rank;
  for (int axis = 0; fits && axis < from->rank; axis++)
    fits = from->dims[axis] == 1 ||
           nnk_may_equal(from->dims[axis], to->dims[to->rank - from->rank + axis]);
  if (fits) return NNK_OK;
  return nnk_bad_node(diag, node, "shape %s does not broadcast to %s", NNK_SHAPE_TEXT(graph, from),
                      NNK_SHAPE_TEXT(graph, to));
}

static nnk_status evaluate(const nnk_evaluation *e) {
  nnk_host_walk walk = nnk_walk_make(e->out, e->inputs, 1);
  nnk_copy_side from = {e->inputs->data, 0, {0}};
  memcpy(from.strides, walk.strides[0], sizeof from.strides);
  nnk_copy_box(e->out, nnk_side_of(e->out), from);
  return NNK_OK;
}

const nnk_op nnk_op_expand = {
    .name = "expand",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = nnk_always,
    .sizes = nnk_declared_sizes,
};
