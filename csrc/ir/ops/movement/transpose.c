#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  const int64_t *order = node->attrs.transpose.order;
  nnk_infer_like_input(node);
  for (int axis = 0, taken = 0; axis < node->shape.rank; axis++) {
    NNK_TRY(nnk_expect_axis(node, order[axis], diag));
    if (taken >> order[axis] & 1)
      return nnk_bad_node(diag, node, "the permutation names axis %lld twice",
                          (long long)order[axis]);
    taken |= 1 << order[axis];
    node->shape.dims[axis] = node->inputs[0]->shape.dims[order[axis]];
  }
  return NNK_OK;
}

static nnk_status evaluate(const nnk_evaluation *e) {
  nnk_copy_side plain = nnk_side_of(e->inputs), from = plain;
  for (int axis = 0; axis < e->out->rank; axis++)
    from.strides[axis] = plain.strides[e->node->attrs.transpose.order[axis]];
  nnk_copy_box(e->out, nnk_side_of(e->out), from);
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  nnk_print_list(graph, "order", node->attrs.transpose.order, node->shape.rank, text);
}

const nnk_op nnk_op_transpose = {
    .name = "transpose",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = nnk_always,
    .print = print,
};
