#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  NNK_TRY(nnk_expect_host_axis(node, NNK_HOST_GATHER, diag));
  NNK_TRY(nnk_expect_indices(node, false, diag));
  const nnk_shape *x = &node->inputs[0]->shape, *indices = &node->inputs[1]->shape;
  int rank = x->rank - 1 + indices->rank, along = (int)node->attrs.host.parameters[0];
  if (rank > NNK_MAX_RANK)
    return nnk_fail_at(diag, node, NNK_UNSUPPORTED, "the result has rank %d, over the limit of %d",
                       rank, NNK_MAX_RANK);
  node->dtype = node->inputs[0]->dtype;
  nnk_shape *shape = &node->shape;
  for (int axis = 0; axis < along; axis++) shape->dims[shape->rank++] = x->dims[axis];
  for (int axis = 0; axis < indices->rank; axis++) shape->dims[shape->rank++] = indices->dims[axis];
  for (int axis = along + 1; axis < x->rank; axis++) shape->dims[shape->rank++] = x->dims[axis];
  return NNK_OK;
}

const nnk_op nnk_op_gather = {
    .name = "gather",
    .engine = NNK_ENGINE_HOST,
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer,
    .reference = nnk_evaluate_on_host,
    .host_call = nnk_stored_host_call,
    .print = nnk_print_host_axis,
};
