#include "ir/ops/common.h"

static const char *const MODES[] = {"constant", "edge", "reflect", "wrap"};

static nnk_status check_pad(const nnk_graph *graph, const nnk_node *node, int axis, nnk_dim pad,
                            nnk_diag *diag) {
  int64_t mode = node->attrs.pad.mode;
  nnk_dim size = node->inputs[0]->shape.dims[axis];
  if (!pad || nnk_symbol_of(&graph->symbols, pad)) return NNK_OK;
  if (pad < 0)
    return nnk_bad_node(diag, node, "axis %d has the negative pad %lld", axis, (long long)pad);
  if (mode == NNK_PAD_CONSTANT || nnk_is_symbolic(size)) return NNK_OK;
  if (mode == NNK_PAD_EDGE && size > 0) return NNK_OK;
  if (mode == NNK_PAD_REFLECT && pad < size) return NNK_OK;
  if (mode == NNK_PAD_WRAP && pad <= size) return NNK_OK;
  return nnk_bad_node(diag, node,
                      "a pad of %lld in mode '%s' is too large for axis %d, whose size is %lld",
                      (long long)pad, MODES[mode], axis, (long long)size);
}

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  const nnk_pad_attrs *pad = &node->attrs.pad;
  NNK_TRY(nnk_expect_within(node, "the padding mode", pad->mode, 0, NNK_PAD_WRAP, diag));
  nnk_builder b = nnk_sizes_for(graph, node, diag);
  nnk_infer_like_input(node);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    NNK_TRY(check_pad(graph, node, axis, pad->begin[axis], diag));
    NNK_TRY(check_pad(graph, node, axis, pad->end[axis], diag));
    nnk_dim added = nnk_dim_apply(&b, NNK_DIM_ADD, pad->begin[axis], pad->end[axis]);
    node->shape.dims[axis] = nnk_dim_apply(&b, NNK_DIM_ADD, node->shape.dims[axis], added);
  }
  return b.status;
}

// Fills one side of one axis, across the whole result, from the `size` elements in the middle.
static void fill_side(const nnk_evaluation *e, int axis, bool after) {
  const nnk_pad_attrs *pad = &e->node->attrs.pad;
  int64_t first = pad->begin[axis], size = e->inputs->shape[axis], last = first + size - 1;
  int64_t start = after ? last : first, direction = 0;
  if (pad->mode == NNK_PAD_REFLECT) {
    start = after ? last - 1 : 2 * first;
    direction = -1;
  } else if (pad->mode == NNK_PAD_WRAP) {
    start = after ? first : size;
    direction = 1;
  }
  nnk_dense box = *e->out;
  nnk_copy_side to = nnk_side_of(e->out), from = to;
  box.shape[axis] = after ? pad->end[axis] : first;
  to.offset = after ? (last + 1) * to.strides[axis] : 0;
  from.offset = start * from.strides[axis];
  from.strides[axis] *= direction;
  nnk_copy_box(&box, to, from);
}

static nnk_status evaluate(const nnk_evaluation *e) {
  const nnk_pad_attrs *pad = &e->node->attrs.pad;
  int64_t element = 0;
  nnk_set_real(&element, e->out->dtype, 0, pad->value);
  nnk_repeat_element(e->out->data, &element, e->out->dtype, nnk_dense_elements(e->out));
  nnk_copy_side middle = nnk_side_of(e->out);
  for (int axis = 0; axis < e->out->rank; axis++)
    middle.offset += pad->begin[axis] * middle.strides[axis];
  nnk_copy_box(e->inputs, middle, nnk_side_of(e->inputs));
  for (int axis = 0; pad->mode != NNK_PAD_CONSTANT && axis < e->out->rank; axis++) {
    fill_side(e, axis, false);
    fill_side(e, axis, true);
  }
  return NNK_OK;
}

static bool keeps_grid(const nnk_node *node) {
  return node->attrs.pad.mode != NNK_PAD_CONSTANT || node->attrs.pad.value == 0;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  const nnk_pad_attrs *pad = &node->attrs.pad;
  nnk_bytes_printf(text, " %s", MODES[pad->mode]);
  if (pad->mode == NNK_PAD_CONSTANT) nnk_bytes_printf(text, "=%g", pad->value);
  nnk_print_list(graph, "begin", pad->begin, node->shape.rank, text);
  nnk_print_list(graph, "end", pad->end, node->shape.rank, text);
}

static nnk_size_lists sizes(nnk_attrs *attrs) {
  return (nnk_size_lists){.lists = {attrs->pad.begin, attrs->pad.end}, .length = NNK_MAX_RANK};
}

const nnk_op nnk_op_pad = {
    .name = "pad",
    .engine = NNK_ENGINE_DMA,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = keeps_grid,
    .sizes = sizes,
    .print = print,
};
