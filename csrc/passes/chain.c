#include "passes/chain.h"

#include <string.h>

nnk_chain nnk_chain_to(nnk_node *value) {
  nnk_chain chain = {.is_private = true};
  while (chain.length < NNK_MAX_CHAIN && !nnk_has_grid(value) &&
         (nnk_is(value, reshape) || nnk_is(value, transpose))) {
    chain.moves[chain.length++] = value;
    chain.is_private &= value->uses == 1;
    value = value->inputs[0];
  }
  chain.source = value;
  return chain;
}

bool nnk_same_moves(const nnk_chain *a, const nnk_chain *b) {
  if (a->length != b->length || !nnk_shape_equal(&a->source->shape, &b->source->shape))
    return false;
  for (int i = 0; i < a->length; i++) {
    const nnk_node *x = a->moves[i], *y = b->moves[i];
    if (x->op != y->op || !nnk_shape_equal(&x->shape, &y->shape)) return false;
    size_t bytes = (size_t)x->shape.rank * sizeof(int64_t);
    if (nnk_is(x, transpose) &&
        memcmp(x->attrs.transpose.order, y->attrs.transpose.order, bytes) != 0) {
      return false;
    }
  }
  return true;
}

nnk_node *nnk_replay(nnk_rewriter *rw, const nnk_chain *chain, nnk_node *x) {
  for (int i = chain->length - 1; i >= 0; i--) x = nnk_rebuild_with(rw, chain->moves[i], 0, x);
  return x;
}

int64_t nnk_long_axes(const nnk_shape *shape, int rank) {
  int64_t axes = 0;
  for (int axis = 0; axis < rank; axis++) {
    if (nnk_aligned_dim(shape, rank, axis) != 1) axes |= INT64_C(1) << axis;
  }
  return axes;
}

nnk_shape nnk_only_axes(nnk_shape shape, int64_t axes) {
  for (int axis = 0; axis < shape.rank; axis++) {
    if (!nnk_has_axis(axes, axis)) shape.dims[axis] = 1;
  }
  return shape;
}

// Cuts both shapes into the shortest runs of axes with equal products, and keeps the runs that
// touch `axes`.
static nnk_axis_match trace_reshape(const nnk_shape *from, const nnk_shape *to, int64_t axes) {
  nnk_axis_match match = {0}, run = {0};
  int64_t read = 1, written = 1;
  for (int i = 0, k = 0; i < from->rank || k < to->rank;) {
    if (k == to->rank || (i < from->rank && read <= written)) {
      run.input |= INT64_C(1) << i;
      read *= from->dims[i++];
    } else {
      run.result |= INT64_C(1) << k;
      written *= to->dims[k++];
    }
    if (read != written) continue;
    if (run.result & axes)
      match = (nnk_axis_match){match.result | run.result, match.input | run.input};
    run = (nnk_axis_match){0};
  }
  return match;
}

nnk_axis_match nnk_trace_axes(const nnk_node *move, int64_t axes) {
  const nnk_shape *from = &move->inputs[0]->shape, *to = &move->shape;
  nnk_axis_match all = {nnk_long_axes(to, to->rank), nnk_long_axes(from, from->rank)};
  nnk_axis_match match = {.result = axes & all.result};
  if (nnk_is(move, transpose)) {
    for (int axis = 0; axis < to->rank; axis++) {
      if (nnk_has_axis(match.result, axis))
        match.input |= INT64_C(1) << move->attrs.transpose.order[axis];
    }
  } else if (nnk_shape_is_static(from) && nnk_shape_is_static(to) && nnk_shape_elements(to) > 0) {
    match = trace_reshape(from, to, match.result);
  } else if (match.result) {
    match = all;
  }
  return (nnk_axis_match){match.result & all.result, match.input & all.input};
}
