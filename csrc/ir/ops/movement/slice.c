#include "base/limits.h"
#include "ir/ops/common.h"

static bool is_inside(const nnk_graph *graph, const nnk_slice_attrs *slice, int axis,
                      nnk_dim whole) {
  nnk_dim start = slice->start[axis], size = slice->size[axis];
  if (size <= 0 || nnk_symbol_of(&graph->symbols, start)) return true;
  if (nnk_is_symbolic(whole)) whole = NNK_MAX_DIM;
  int64_t last = nnk_saturating_add(start, nnk_saturating_mul(size - 1, slice->step[axis]));
  return start >= 0 && start < whole && last >= 0 && last < whole;
}

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  const nnk_slice_attrs *slice = &node->attrs.slice;
  nnk_infer_like_input(node);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    nnk_dim whole = node->shape.dims[axis];
    if (!slice->step[axis]) return nnk_bad_node(diag, node, "the step on axis %d is 0", axis);
    NNK_TRY(nnk_expect_within(node, "a step", slice->step[axis], -NNK_MAX_DIM, NNK_MAX_DIM, diag));
    if (!is_inside(graph, slice, axis, whole))
      return nnk_bad_node(
          diag, node,
          "%lld elements from index %lld in steps of %lld are out of range for axis "
          "%d, whose size is %s",
          (long long)slice->size[axis], (long long)slice->start[axis], (long long)slice->step[axis],
          axis, NNK_DIM_TEXT(graph, whole));
    node->shape.dims[axis] = slice->size[axis];
  }
  return NNK_OK;
}

static nnk_status evaluate(const nnk_evaluation *e) {
  const nnk_slice_attrs *slice = &e->node->attrs.slice;
  nnk_copy_side from = nnk_side_of(e->inputs);
  for (int axis = 0; axis < e->out->rank; axis++) {
    from.offset += slice->start[axis] * from.strides[axis];
    from.strides[axis] *= slice->size[axis] > 1 ? slice->step[axis] : 1;
  }
  nnk_copy_box(e->out, nnk_side_of(e->out), from);
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  nnk_print_list(graph, "start", node->attrs.slice.start, node->shape.rank, text);
  nnk_print_list(graph, "step", node->attrs.slice.step, node->shape.rank, text);
}

static nnk_size_lists sizes(nnk_attrs *attrs) {
  return (nnk_size_lists){.lists = {attrs->slice.start, attrs->slice.size}, .length = NNK_MAX_RANK};
}

const nnk_op nnk_op_slice = {
    .name = "slice",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = nnk_always,
    .sizes = sizes,
    .print = print,
};
