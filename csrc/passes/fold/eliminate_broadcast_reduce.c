// reduce(repeat(x)) => x, reshaped and repeated along the axes that remain. Copies of a value have
// that value as their maximum, minimum and mean. Reduced axes that x itself varies along are still
// reduced, but over x alone.
#include "passes/chain.h"

static bool ignores_copies(int64_t kind) {
  return kind == NNK_REDUCE_MAX || kind == NNK_REDUCE_MIN || kind == NNK_REDUCE_MEAN;
}

// Leaves out the reduced axes, or gives them size 1, as `reduce` does.
static nnk_shape after_reduction(const nnk_shape *shape, const nnk_reduce_attrs *reduce) {
  nnk_shape result = {0};
  for (int axis = 0; axis < shape->rank; axis++) {
    bool reduced = nnk_has_axis(reduce->axes, axis);
    if (!reduced || reduce->keepdims) result.dims[result.rank++] = reduced ? 1 : shape->dims[axis];
  }
  return result;
}

static nnk_node *repeat_remaining(nnk_builder *b, nnk_node *x, const nnk_node *wide,
                                  const nnk_node *reduce) {
  if (!x || nnk_shape_equal(&x->shape, &reduce->shape)) return x;
  if (nnk_is(wide, expand)) return nnk_expand(b, x, &reduce->shape);
  nnk_shape repeats = {.rank = wide->shape.rank};
  for (int axis = 0; axis < repeats.rank; axis++) repeats.dims[axis] = wide->attrs.type.dims[axis];
  repeats = after_reduction(&repeats, &reduce->attrs.reduce);
  return nnk_repeat(b, x, repeats.dims);
}

static nnk_status reduce_source(nnk_rewriter *rw, nnk_node *reduce, const nnk_node *wide) {
  nnk_builder *b = &rw->build;
  const nnk_reduce_attrs *attrs = &reduce->attrs.reduce;
  nnk_node *x = wide->inputs[0];
  nnk_shape aligned = {.rank = wide->shape.rank};
  bool reduces_copies = false;
  for (int axis = 0; axis < aligned.rank; axis++) {
    aligned.dims[axis] = nnk_aligned_dim(&x->shape, aligned.rank, axis);
    reduces_copies |=
        nnk_has_axis(attrs->axes, axis) && aligned.dims[axis] != wide->shape.dims[axis];
  }
  int64_t varying = attrs->axes & nnk_long_axes(&aligned, aligned.rank);
  if (varying && !reduces_copies)
    return nnk_decline(rw, reduce, "no reduced axis is a repeated one");
  if (varying) {
    x = nnk_reduction(b, x, attrs->kind, varying >> (aligned.rank - x->shape.rank), true);
    x = nnk_rounded(rw, x, reduce->grid);
  }
  nnk_shape narrow = after_reduction(&aligned, attrs);
  return nnk_replace(rw, reduce, repeat_remaining(b, nnk_reshape(b, x, &narrow), wide, reduce));
}

static nnk_status eliminate_broadcast_reduce(nnk_rewriter *rw, nnk_node *reduce) {
  const nnk_node *wide = reduce->inputs[0];
  if (!nnk_is(wide, expand) && !nnk_is(wide, tile) && !nnk_is(wide, fill)) return NNK_OK;
  if (!ignores_copies(reduce->attrs.reduce.kind)) {
    return nnk_decline(rw, reduce,
                       "a sum or product of copies would round differently if rewritten");
  }
  if (nnk_has_grid(wide)) return nnk_decline(rw, reduce, "the repeated values are rounded first");
  for (int axis = 0; axis < wide->shape.rank; axis++) {
    if (nnk_has_axis(reduce->attrs.reduce.axes, axis) && wide->shape.dims[axis] == 0) {
      return nnk_decline(rw, reduce, "axis %d is empty, so there is no copy to stand for", axis);
    }
  }
  if (!nnk_is(wide, fill)) return reduce_source(rw, reduce, wide);
  nnk_node smaller = *wide;
  smaller.origin = reduce->origin;
  smaller.attrs = (nnk_attrs){0};
  smaller.attrs.type = (nnk_type_attrs){.dtype = wide->dtype, .rank = reduce->shape.rank};
  for (int axis = 0; axis < reduce->shape.rank; axis++) {
    smaller.attrs.type.dims[axis] = reduce->shape.dims[axis];
  }
  return nnk_replace(rw, reduce, nnk_rebuild(rw, &smaller));
}

const nnk_pass nnk_pass_eliminate_broadcast_reduce = {
    .name = "eliminate-broadcast-reduce",
    .summary = "Removes an Expand, Tile or fill together with a maximum, minimum or mean over it",
    .root = &nnk_op_reduce,
    .rewrite = eliminate_broadcast_reduce,
};
