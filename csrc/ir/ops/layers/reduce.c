#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  const nnk_reduce_attrs *reduce = &node->attrs.reduce;
  const nnk_node *x = node->inputs[0];
  NNK_TRY(
      nnk_expect_within(node, "the kind of reduction", reduce->kind, 0, NNK_REDUCE_PRODUCT, diag));
  NNK_TRY(nnk_expect_axes(node, reduce->axes, diag));
  NNK_TRY(reduce->kind == NNK_REDUCE_VARIANCE ? nnk_expect_dtype(node, 0, NNK_F32, diag)
                                              : nnk_expect_computable(node, diag));
  node->dtype = x->dtype;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    bool reduced = reduce->axes >> axis & 1;
    if (!reduced || reduce->keepdims)
      node->shape.dims[node->shape.rank++] = reduced ? 1 : x->shape.dims[axis];
  }
  return NNK_OK;
}

static bool host_call(const nnk_node *node, nnk_host_call *call) {
  const nnk_reduce_attrs *reduce = &node->attrs.reduce;
  *call = (nnk_host_call){NNK_HOST_REDUCE, {reduce->kind, reduce->axes}};
  return node->dtype != NNK_F32 || reduce->kind == NNK_REDUCE_PRODUCT;
}

// The maximum of no values is infinite, which is on no grid.
static bool keeps_grid(const nnk_node *node) {
  int64_t kind = node->attrs.reduce.kind;
  return (kind == NNK_REDUCE_MAX || kind == NNK_REDUCE_MIN) &&
         nnk_shape_elements(&node->inputs[0]->shape) != 0;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  (void)graph;
  static const char *const KINDS[] = {"sum", "mean", "max", "min", "variance", "product"};
  nnk_bytes_printf(text, " %s", KINDS[node->attrs.reduce.kind]);
  nnk_print_axes(node->attrs.reduce.axes, text);
}

const nnk_op nnk_op_reduce = {
    .name = "reduce",
    .engine = NNK_ENGINE_POOL,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = nnk_evaluate_on_host,
    .host_call = host_call,
    .keeps_grid = keeps_grid,
    .print = print,
};
