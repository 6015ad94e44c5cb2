#include <string.h>

#include "base/limits.h"
#include "ir/ops/common.h"

const nnk_op *nnk_op_named(const char *name) {
#define X(primitive) &nnk_op_##primitive,
  static const nnk_op *const OPS[] = {NNK_OPS(X)};
#undef X
  for (size_t i = 0; i < NNK_COUNT(OPS); i++)
    if (!strcmp(OPS[i]->name, name)) return OPS[i];
  return NULL;
}

// Empty axes count as 1, so that no product of some of the sizes can overflow.
static nnk_status check_limits(const nnk_graph *graph, const nnk_node *node, nnk_diag *diag) {
  const nnk_shape *shape = &node->shape;
  int64_t extent = 1;
  for (int axis = 0; axis < shape->rank; axis++) {
    nnk_dim size = shape->dims[axis];
    if (nnk_symbol_of(&graph->symbols, size)) continue;
    if (size < 0)
      return nnk_fail_at(diag, node, NNK_BAD_MODEL, "axis %d would have the negative size %lld",
                         axis, (long long)size);
    if (size > NNK_MAX_DIM)
      return nnk_fail_at(diag, node, NNK_UNSUPPORTED,
                         "shape %s is too large: the limit for one dimension is %d",
                         NNK_SHAPE_TEXT(graph, shape), NNK_MAX_DIM);
    extent = nnk_saturating_mul(extent, nnk_max(size, 1));
  }
  if (extent > NNK_MAX_ELEMENTS)
    return nnk_fail_at(diag, node, NNK_UNSUPPORTED,
                       "shape %s is too large: the limit for one tensor is %lld elements",
                       NNK_SHAPE_TEXT(graph, shape), (long long)NNK_MAX_ELEMENTS);
  return NNK_OK;
}

nnk_status nnk_infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  const nnk_op *op = node->op;
  if (node->input_count < op->min_inputs || node->input_count > op->max_inputs)
    return nnk_fail_at(diag, node, NNK_BAD_MODEL, "%s takes %d to %d inputs, not %d", op->name,
                       op->min_inputs, op->max_inputs, node->input_count);
  node->shape = (nnk_shape){0};
  NNK_TRY(op->infer(graph, node, diag));
  return check_limits(graph, node, diag);
}

nnk_dense nnk_dense_of(const nnk_node *node, const void *data) {
  nnk_dense dense = {(void *)data, node->dtype, node->shape.rank, {0}};
  for (int axis = 0; axis < dense.rank; axis++) dense.shape[axis] = node->shape.dims[axis];
  return dense;
}
