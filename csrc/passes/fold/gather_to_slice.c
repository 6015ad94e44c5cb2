// A gather at constant, evenly spaced positions => a slice, which is a view and needs no host.
#include "passes/match.h"

// -1 if it is out of range.
static int64_t position(const nnk_node *indices, int64_t i, int64_t size) {
  int64_t index = nnk_integer_at(indices, i);
  if (index < -size || index >= size) return -1;
  return index < 0 ? index + size : index;
}

static nnk_status gather_to_slice(nnk_rewriter *rw, nnk_node *gather) {
  nnk_node *x = gather->inputs[0];
  const nnk_node *indices = gather->inputs[1];
  int axis = (int)gather->attrs.host.parameters[0];
  nnk_dim size = x->shape.dims[axis];
  if (!nnk_is_known(indices) || !nnk_shape_is_static(&indices->shape) || nnk_is_symbolic(size)) {
    return NNK_OK;
  }
  int64_t count = nnk_shape_elements(&indices->shape);
  if (count == 0) return NNK_OK;
  int64_t start = position(indices, 0, size);
  int64_t step = count > 1 ? position(indices, 1, size) - start : 1;
  for (int64_t i = 0; i < count; i++) {
    int64_t at = position(indices, i, size);
    if (step == 0 || at < 0 || at != start + (i * step)) {
      return nnk_decline(rw, gather, "its positions are not evenly spaced within the axis");
    }
  }
  nnk_node *slice = nnk_slice_axis(&rw->build, x, axis, start, count, step);
  return nnk_replace(rw, gather, nnk_reshape(&rw->build, slice, &gather->shape));
}

const nnk_pass nnk_pass_gather_to_slice = {
    .name = "gather-to-slice",
    .summary = "Writes a gather at evenly spaced constant positions as a slice",
    .root = &nnk_op_gather,
    .rewrite = gather_to_slice,
};
