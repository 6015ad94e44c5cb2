#include "base/limits.h"
#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  int64_t along = node->attrs.along.axis;
  NNK_TRY(nnk_expect_axis(node, along, diag));
  nnk_builder b = nnk_sizes_for(graph, node, diag);
  nnk_infer_like_input(node);
  for (int i = 1; i < node->input_count; i++) {
    NNK_TRY(nnk_expect_dtype(node, i, node->dtype, diag));
    NNK_TRY(nnk_expect_rank(node, i, node->shape.rank, diag));
    for (int axis = 0; axis < node->shape.rank; axis++) {
      nnk_dim size = node->inputs[i]->shape.dims[axis], *total = &node->shape.dims[axis];
      if (axis == along)
        *total = nnk_dim_apply(&b, NNK_DIM_ADD, *total, size);
      else if (!nnk_may_equal(size, *total))
        return nnk_bad_node(diag, node,
                            "input %d has size %lld on axis %d, where those before it have %lld; "
                            "only axis %lld may differ",
                            i, (long long)size, axis, (long long)*total, (long long)along);
      else if (!nnk_is_symbolic(size))
        *total = size;
    }
  }
  return b.status;
}

static nnk_status evaluate(const nnk_evaluation *e) {
  int64_t axis = e->node->attrs.along.axis;
  nnk_copy_side to = nnk_side_of(e->out);
  for (const nnk_dense *part = e->inputs; part < e->inputs + e->node->input_count; part++) {
    nnk_copy_box(part, to, nnk_side_of(part));
    to.offset += part->shape[axis] * to.strides[axis];
  }
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  nnk_bytes_printf(text, " axis=%s", NNK_DIM_TEXT(graph, node->attrs.along.axis));
}

const nnk_op nnk_op_concat = {
    .name = "concat",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = NNK_MAX_NODES,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = nnk_always,
    .print = print,
};
