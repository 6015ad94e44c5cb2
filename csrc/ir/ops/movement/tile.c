#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  const nnk_dim *repeats = node->attrs.type.dims;
  nnk_builder b = nnk_sizes_for(graph, node, diag);
  nnk_infer_like_input(node);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (!nnk_symbol_of(&graph->symbols, repeats[axis]) && repeats[axis] < 0)
      return nnk_bad_node(diag, node, "axis %d has the negative number of repeats %lld", axis,
                          (long long)repeats[axis]);
    node->shape.dims[axis] = nnk_dim_apply(&b, NNK_DIM_MUL, node->shape.dims[axis], repeats[axis]);
  }
  return b.status;
}

// Repeats one axis at a time, from the part of the result that is already there.
static nnk_status evaluate(const nnk_evaluation *e) {
  nnk_dense done = *e->inputs;
  nnk_copy_side whole = nnk_side_of(e->out);
  nnk_copy_box(&done, whole, nnk_side_of(e->inputs));
  for (int axis = done.rank - 1; axis >= 0; axis--)
    while (done.shape[axis] < e->out->shape[axis]) {
      nnk_dense box = done;
      nnk_copy_side to = whole;
      box.shape[axis] = nnk_min(done.shape[axis], e->out->shape[axis] - done.shape[axis]);
      to.offset = done.shape[axis] * whole.strides[axis];
      nnk_copy_box(&box, to, whole);
      done.shape[axis] += box.shape[axis];
    }
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  nnk_print_list(graph, "repeats", node->attrs.type.dims, node->shape.rank, text);
}

const nnk_op nnk_op_tile = {
    .name = "tile",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = nnk_always,
    .sizes = nnk_declared_sizes,
    .print = print,
};
