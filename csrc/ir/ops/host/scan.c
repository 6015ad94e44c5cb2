#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  nnk_infer_like_input(node);
  NNK_TRY(nnk_expect_computable(node, diag));
  NNK_TRY(nnk_expect_host_axis(node, NNK_HOST_SCAN, diag));
  return nnk_expect_within(node, "the operation", node->attrs.host.parameters[1], NNK_COMBINE_ADD,
                           NNK_COMBINE_MIN, diag);
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  const int64_t *parameters = node->attrs.host.parameters;
  nnk_print_combining(graph, node, text);
  nnk_bytes_printf(text, "%s%s", parameters[2] ? " exclusive" : "",
                   parameters[3] ? " reverse" : "");
}

const nnk_op nnk_op_scan = {
    .name = "scan",
    .engine = NNK_ENGINE_HOST,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = nnk_evaluate_on_host,
    .host_call = nnk_stored_host_call,
    .print = print,
};
