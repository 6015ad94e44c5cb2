#include "ir/internal.h"
#include "ir/ops/common.h"

static bool ready(const nnk_builder *b, const nnk_node *x) { return x && b->status == NNK_OK; }

static bool has_axis(nnk_builder *b, const nnk_node *x, int axis) {
  if (!ready(b, x)) return false;
  if (axis >= 0 && axis < x->shape.rank) return true;
  nnk_refuse(b, NNK_BAD_MODEL, "axis %d is out of range for a tensor of rank %d", axis,
             x->shape.rank);
  return false;
}

static nnk_node *with_shape(nnk_builder *b, const nnk_op *op, nnk_node *x, const nnk_shape *shape) {
  nnk_node prototype = {op, &x, 1};
  prototype.attrs.type = nnk_type_of(NNK_NO_DTYPE, shape);
  return nnk_emit(b, &prototype);
}

nnk_node *nnk_reshape(nnk_builder *b, nnk_node *x, const nnk_shape *shape) {
  if (!ready(b, x)) return NULL;
  return nnk_shape_equal(&x->shape, shape) ? x : with_shape(b, &nnk_op_reshape, x, shape);
}

nnk_node *nnk_expand(nnk_builder *b, nnk_node *x, const nnk_shape *shape) {
  if (!ready(b, x)) return NULL;
  return nnk_shape_equal(&x->shape, shape) ? x : with_shape(b, &nnk_op_expand, x, shape);
}

nnk_node *nnk_repeat(nnk_builder *b, nnk_node *x, const nnk_dim *repeats) {
  if (!ready(b, x)) return NULL;
  nnk_shape counts = {x->shape.rank, {0}};
  bool repeated = false;
  for (int axis = 0; axis < counts.rank; axis++) {
    counts.dims[axis] = repeats[axis];
    repeated |= repeats[axis] != 1;
  }
  return repeated ? with_shape(b, &nnk_op_tile, x, &counts) : x;
}

nnk_node *nnk_transpose(nnk_builder *b, nnk_node *x, const int64_t *order) {
  if (!ready(b, x)) return NULL;
  nnk_node prototype = NNK_PROTOTYPE(transpose, x);
  bool moved = false;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    prototype.attrs.transpose.order[axis] = order[axis];
    moved |= order[axis] != axis;
  }
  return moved ? nnk_emit(b, &prototype) : x;
}

nnk_node *nnk_move_axis(nnk_builder *b, nnk_node *x, int from, int to) {
  if (!has_axis(b, x, from) || !has_axis(b, x, to)) return NULL;
  int64_t order[NNK_MAX_RANK] = {0};
  for (int axis = 0, other = 0; axis < x->shape.rank; axis++) {
    if (other == from) other++;
    order[axis] = axis == to ? from : other++;
  }
  return nnk_transpose(b, x, order);
}

nnk_node *nnk_slice(nnk_builder *b, nnk_node *x, const nnk_slice_attrs *slice) {
  if (!ready(b, x)) return NULL;
  nnk_node prototype = NNK_PROTOTYPE(slice, x);
  nnk_slice_attrs *kept = &prototype.attrs.slice;
  bool whole = true;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    nnk_dim size = slice->size[axis];
    kept->start[axis] = size ? slice->start[axis] : 0;
    kept->size[axis] = size;
    kept->step[axis] = size == 0 || size == 1 ? 1 : slice->step[axis];
    whole &= !kept->start[axis] && size == x->shape.dims[axis] && kept->step[axis] == 1;
  }
  return whole ? x : nnk_emit(b, &prototype);
}

nnk_node *nnk_slice_axis(nnk_builder *b, nnk_node *x, int axis, nnk_dim start, nnk_dim size,
                         int64_t step) {
  if (!has_axis(b, x, axis)) return NULL;
  nnk_slice_attrs slice = {0};
  for (int i = 0; i < x->shape.rank; i++) {
    slice.start[i] = i == axis ? start : 0;
    slice.size[i] = i == axis ? size : x->shape.dims[i];
    slice.step[i] = i == axis ? step : 1;
  }
  return nnk_slice(b, x, &slice);
}

nnk_node *nnk_concat(nnk_builder *b, nnk_node *const *parts, int count, int axis) {
  if (count == 1) return has_axis(b, parts[0], axis) ? parts[0] : NULL;
  nnk_node prototype = {&nnk_op_concat, (nnk_node **)parts, count};
  prototype.attrs.along.axis = axis;
  return nnk_emit(b, &prototype);
}

nnk_node *nnk_pad(nnk_builder *b, nnk_node *x, const nnk_pad_attrs *pad) {
  if (!ready(b, x)) return NULL;
  nnk_node prototype = NNK_PROTOTYPE(pad, x);
  prototype.attrs.pad.mode = pad->mode;
  prototype.attrs.pad.value = pad->mode == NNK_PAD_CONSTANT ? pad->value : 0;
  bool padded = false;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    prototype.attrs.pad.begin[axis] = pad->begin[axis];
    prototype.attrs.pad.end[axis] = pad->end[axis];
    padded |= pad->begin[axis] || pad->end[axis];
  }
  return padded ? nnk_emit(b, &prototype) : x;
}

bool nnk_broadcast(nnk_builder *b, const nnk_shape *x, const nnk_shape *y, nnk_shape *result) {
  nnk_shape both = x->rank > y->rank ? *x : *y;
  for (int back = 1; back <= x->rank && back <= y->rank; back++) {
    nnk_dim p = x->dims[x->rank - back], q = y->dims[y->rank - back];
    nnk_dim *size = &both.dims[both.rank - back];
    if (p == 1 || q == 1)
      *size = p == 1 ? q : p;
    else if (nnk_is_symbolic(p) && nnk_is_symbolic(q))
      *size = nnk_dim_apply(b, NNK_DIM_MAX, p, q);  // either may turn out to be 1
    else if (nnk_may_equal(p, q))
      *size = nnk_is_symbolic(p) ? q : p;
    else
      nnk_refuse(b, NNK_BAD_MODEL,
                 "shapes %s and %s do not broadcast: %lld and %lld differ, and neither is 1",
                 NNK_SHAPE_TEXT(b->graph, x), NNK_SHAPE_TEXT(b->graph, y), (long long)p,
                 (long long)q);
  }
  *result = both;
  return b->status == NNK_OK;
}
