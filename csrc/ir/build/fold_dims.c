// Folding shape arithmetic: small integer tensors in which some elements are symbolic sizes.
#include "ir/internal.h"
#include "ir/ops/common.h"

static bool is_small(const nnk_node *x) {
  return nnk_shape_is_static(&x->shape) && nnk_shape_elements(&x->shape) <= NNK_MAX_DIMS_ELEMENTS;
}

static bool holds_sizes(nnk_dtype dtype) { return dtype == NNK_I64 || dtype == NNK_I32; }

// Gives every element as an nnk_dim. Fails on a number that would pass for a handle.
static bool widen(nnk_builder *b, nnk_arena *scratch, const nnk_node *x, nnk_dense *wide) {
  if (!is_small(x) || (!holds_sizes(x->dtype) && x->dtype != NNK_BOOL)) return false;
  int64_t count = nnk_shape_elements(&x->shape);
  nnk_dim *values = nnk_check_memory(b, NNK_NEW(scratch, nnk_dim, count));
  if (!values) return false;
  for (int64_t i = 0; i < count; i++) {
    values[i] = nnk_integer_at(x, i);
    if (!nnk_is(x, dims) && nnk_is_symbolic(values[i])) return false;
  }
  *wide = nnk_dense_of(x, values);
  wide->dtype = NNK_I64;
  return true;
}

static nnk_dim negate(nnk_builder *b, nnk_dim x) { return nnk_dim_apply(b, NNK_DIM_SUB, 0, x); }

// By a positive divisor, rounding towards zero.
static nnk_dim truncating_div(nnk_builder *b, nnk_dim x, nnk_dim y) {
  nnk_dim above = nnk_dim_apply(b, NNK_DIM_FLOOR_DIV, nnk_dim_apply(b, NNK_DIM_MAX, x, 0), y);
  nnk_dim below = nnk_dim_apply(b, NNK_DIM_MAX, negate(b, x), 0);
  return nnk_dim_apply(b, NNK_DIM_SUB, above, nnk_dim_apply(b, NNK_DIM_FLOOR_DIV, below, y));
}

static bool divide(nnk_builder *b, nnk_expr_op op, nnk_dim x, nnk_dim y, nnk_dim *result) {
  nnk_interval divisor = nnk_dim_range(b->graph, y);
  if (divisor.least >= 0)
    *result = truncating_div(b, x, y);
  else if (divisor.most <= 0)
    *result = negate(b, truncating_div(b, x, negate(b, y)));
  else
    return false;
  if (op == NNK_X_FMOD)
    *result = nnk_dim_apply(b, NNK_DIM_SUB, x, nnk_dim_apply(b, NNK_DIM_MUL, *result, y));
  return true;
}

static bool compare(nnk_builder *b, nnk_expr_op op, nnk_dim x, nnk_dim y, nnk_dim *result) {
  nnk_interval gap = nnk_dim_range(b->graph, nnk_dim_apply(b, NNK_DIM_SUB, x, y));
  if (op == NNK_X_EQUAL) {
    *result = x == y;
    return x == y || gap.least > 0 || gap.most < 0;
  }
  int64_t limit = op == NNK_X_LESS ? 0 : 1;
  *result = gap.most < limit;
  return *result || gap.least >= limit;
}

// Returns false if the result cannot be told until the sizes are known.
static bool apply(nnk_builder *b, nnk_expr_op op, const nnk_dim *v, nnk_dim *result) {
  static const nnk_dim_op DIRECT[NNK_EXPR_OP_COUNT] = {[NNK_X_ADD] = NNK_DIM_ADD,
                                                       [NNK_X_SUB] = NNK_DIM_SUB,
                                                       [NNK_X_MUL] = NNK_DIM_MUL,
                                                       [NNK_X_MIN] = NNK_DIM_MIN,
                                                       [NNK_X_MAX] = NNK_DIM_MAX};
  if (nnk_is_comparison(op)) return compare(b, op, v[0], v[1], result);
  if (op == NNK_X_DIV || op == NNK_X_FMOD) return divide(b, op, v[0], v[1], result);
  if (DIRECT[op])
    *result = nnk_dim_apply(b, DIRECT[op], v[0], v[1]);
  else if (op == NNK_X_SELECT)
    *result = v[0] ? v[1] : v[2];
  else if (op == NNK_X_NEG)
    *result = negate(b, v[0]);
  else if (op == NNK_X_ABS)
    *result = nnk_dim_apply(b, NNK_DIM_MAX, v[0], negate(b, v[0]));
  else
    return false;
  return true;
}

static bool fold_arithmetic(nnk_builder *b, const nnk_node *node, const nnk_dense *inputs,
                            const nnk_dense *out) {
  if (node->attrs.host.kind != NNK_HOST_INTEGER) return false;
  nnk_host_walk walk = nnk_walk_make(out, inputs, node->input_count);
  nnk_dim *results = out->data, values[3] = {0};
  for (int64_t i = 0; i < nnk_dense_elements(out); i++, nnk_walk_next(&walk)) {
    for (int k = 0; k < node->input_count; k++)
      values[k] = ((const nnk_dim *)inputs[k].data)[walk.at[k]];
    if (!apply(b, (nnk_expr_op)node->attrs.host.parameters[0], values, &results[i])) return false;
  }
  return true;
}

static bool fold_reduction(nnk_builder *b, const nnk_node *node, const nnk_dense *x,
                           const nnk_dense *out) {
  static const nnk_dim_op OPS[NNK_REDUCE_PRODUCT + 1] = {[NNK_REDUCE_SUM] = NNK_DIM_ADD,
                                                         [NNK_REDUCE_MAX] = NNK_DIM_MAX,
                                                         [NNK_REDUCE_MIN] = NNK_DIM_MIN,
                                                         [NNK_REDUCE_PRODUCT] = NNK_DIM_MUL};
  nnk_dim_op op = OPS[node->attrs.reduce.kind];
  if (!op || nnk_dense_elements(out) != 1 || !nnk_dense_elements(x)) return false;
  nnk_dim *values = x->data, *total = out->data;
  *total = values[0];
  for (int64_t i = 1; i < nnk_dense_elements(x); i++)
    *total = nnk_dim_apply(b, op, *total, values[i]);
  return true;
}

static bool has_static_attributes(const nnk_node *node) {
  for (int axis = 0; nnk_is(node, slice) && axis < node->shape.rank; axis++)
    if (nnk_is_symbolic(node->attrs.slice.start[axis])) return false;
  return !nnk_is(node, pad);
}

static bool compute(nnk_builder *b, const nnk_node *node, nnk_arena *scratch,
                    const nnk_dense *out) {
  nnk_dense *inputs = nnk_check_memory(b, NNK_NEW(scratch, nnk_dense, node->input_count));
  if (!inputs) return false;
  for (int i = 0; i < node->input_count; i++)
    if (!widen(b, scratch, node->inputs[i], &inputs[i])) return false;
  if (nnk_is(node, integer)) return fold_arithmetic(b, node, inputs, out);
  if (nnk_is(node, reduce)) return fold_reduction(b, node, inputs, out);
  bool moves = false;
  if (nnk_is(node, gather) || nnk_is(node, gather_elements))
    moves = nnk_is_known(node->inputs[1]);
  else if (nnk_is(node, cast))
    moves = holds_sizes(node->dtype);
  else
    moves = nnk_only_moves(node) && has_static_attributes(node);
  if (moves) nnk_evaluate(b, node, inputs, out, scratch);  // handles move like any other int64
  return moves;
}

nnk_node *nnk_fold_dims(nnk_builder *b, const nnk_node *node) {
  if (!is_small(node)) return NULL;
  int64_t count = nnk_shape_elements(&node->shape);
  nnk_dim *values = nnk_check_memory(b, NNK_NEW(&b->graph->arena, nnk_dim, count));
  if (!values) return NULL;
  nnk_dense out = nnk_dense_of(node, values);
  out.dtype = NNK_I64;
  nnk_arena scratch = nnk_arena_make(b->graph->arena.allocator);
  bool computed = compute(b, node, &scratch, &out);
  nnk_arena_release(&scratch);
  if (!computed) return NULL;
  for (int64_t i = 0; i < count; i++)
    if (nnk_is_symbolic(values[i]))
      return nnk_leaf(b, &nnk_op_dims, node->dtype, &node->shape, values);
  for (int64_t i = 0; i < count; i++) nnk_set_integer(values, node->dtype, i, values[i]);
  return nnk_leaf(b, &nnk_op_constant, node->dtype, &node->shape, values);
}
