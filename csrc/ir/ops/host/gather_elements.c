#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  NNK_TRY(nnk_expect_host_axis(node, NNK_HOST_GATHER_ELEMENTS, diag));
  node->dtype = node->inputs[0]->dtype;
  node->shape = node->inputs[1]->shape;
  return nnk_expect_indices(node, true, diag);
}

const nnk_op nnk_op_gather_elements = {
    .name = "gather_elements",
    .engine = NNK_ENGINE_HOST,
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer,
    .reference = nnk_evaluate_on_host,
    .host_call = nnk_stored_host_call,
    .print = nnk_print_host_axis,
};
