// The elements are nnk_dims even where the type is int32, as it is after a cast.
#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  NNK_TRY(nnk_infer_static(graph, node, diag));
  int64_t count = nnk_shape_elements(&node->shape);
  NNK_TRY(nnk_expect_within(node, "the number of sizes", count, 0, NNK_MAX_DIMS_ELEMENTS, diag));
  if (node->dtype != NNK_I64 && node->dtype != NNK_I32)
    return nnk_bad_node(diag, node, "sizes cannot have type %s", nnk_dtype_name(node->dtype));
  const nnk_dim *sizes = node->data;
  for (int64_t i = 0; sizes && i < count; i++)
    if (nnk_is_symbolic(sizes[i]) && !nnk_symbol_of(&graph->symbols, sizes[i]))
      return nnk_bad_node(diag, node, "size %lld is out of range", (long long)sizes[i]);
  return NNK_OK;
}

const nnk_op nnk_op_dims = {
    .name = "dims",
    .engine = NNK_ENGINE_DMA,
    .infer = infer,
    .print = nnk_print_elements,
};
