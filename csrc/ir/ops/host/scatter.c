#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  const nnk_shape *indices = &node->inputs[1]->shape, *updates = &node->inputs[2]->shape;
  nnk_infer_like_input(node);
  NNK_TRY(nnk_expect_host_axis(node, NNK_HOST_SCATTER, diag));
  NNK_TRY(nnk_expect_within(node, "the reduction", node->attrs.host.parameters[1], 0,
                            NNK_COMBINE_MIN, diag));
  NNK_TRY(nnk_expect_indices(node, true, diag));
  NNK_TRY(nnk_expect_dtype(node, 2, node->dtype, diag));
  NNK_TRY(nnk_expect_rank(node, 2, indices->rank, diag));
  for (int axis = 0; axis < indices->rank; axis++)
    if (!nnk_may_equal(indices->dims[axis], updates->dims[axis]))
      return nnk_bad_node(diag, node, "the updates have shape %s, but the indices %s",
                          NNK_SHAPE_TEXT(graph, updates), NNK_SHAPE_TEXT(graph, indices));
  return NNK_OK;
}

const nnk_op nnk_op_scatter = {
    .name = "scatter",
    .engine = NNK_ENGINE_HOST,
    .min_inputs = 3,
    .max_inputs = 3,
    .infer = infer,
    .reference = nnk_evaluate_on_host,
    .host_call = nnk_stored_host_call,
    .print = nnk_print_combining,
};
