#include "ir/ops/common.h"
#include "kernels/expr.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  nnk_infer_like_input(node);
  return nnk_infer_declared_dtype(node, diag);
}

static bool host_call(const nnk_node *node, nnk_host_call *call) {
  *call = (nnk_host_call){NNK_HOST_CAST, {0}};
  return !nnk_map_takes(node->inputs[0]->dtype) || !nnk_map_takes(node->dtype) ||
         (!nnk_dtype_is_float(node->dtype) && node->dtype != NNK_BOOL);
}

const nnk_op nnk_op_cast = {
    .name = "cast",
    .engine = NNK_ENGINE_ELEMENTWISE,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = nnk_evaluate_on_host,
    .host_call = host_call,
};
