#include "base/limits.h"
#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  NNK_TRY(nnk_expect_computable(node, diag));
  NNK_TRY(nnk_expect_host_axis(node, NNK_HOST_TOP_INDICES, diag));
  nnk_infer_like_input(node);
  nnk_dim *size = &node->shape.dims[node->attrs.host.parameters[0]];
  int64_t k = node->attrs.host.parameters[1];
  NNK_TRY(nnk_expect_within(node, "k", k, 0, nnk_is_symbolic(*size) ? NNK_MAX_DIM : *size, diag));
  node->dtype = NNK_I64;
  *size = k;
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  const int64_t *parameters = node->attrs.host.parameters;
  nnk_bytes_printf(text, " %s", parameters[2] ? "largest" : "smallest");
  nnk_print_host_axis(graph, node, text);
  if (parameters[3]) nnk_bytes_printf(text, " last");
}

static int64_t work(const nnk_node *node) {
  (void)node;
  return NNK_COSTLY_ELEMENT;
}

const nnk_op nnk_op_top_indices = {
    .name = "top_indices",
    .engine = NNK_ENGINE_HOST,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = nnk_evaluate_on_host,
    .host_call = nnk_stored_host_call,
    .work = work,
    .print = print,
};
