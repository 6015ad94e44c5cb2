// Small compositions of primitives that several operators use.
#include "onnx/ops/call.h"

nnk_node *nnk_insert_axis(nnk_builder *b, nnk_node *x, int axis) {
  if (!x) return NULL;
  if (x->shape.rank == NNK_MAX_RANK)
    return nnk_refuse(b, NNK_UNSUPPORTED, "it needs more axes than the limit of %d", NNK_MAX_RANK);
  nnk_shape shape = {.rank = x->shape.rank + 1};
  for (int i = 0, old = 0; i < shape.rank; i++)
    shape.dims[i] = i == axis ? 1 : x->shape.dims[old++];
  return nnk_reshape(b, x, &shape);
}

nnk_node *nnk_remove_axis(nnk_builder *b, nnk_node *x, int axis) {
  if (!x) return NULL;
  nnk_shape shape = {0};
  for (int i = 0; i < x->shape.rank; i++)
    if (i != axis) shape.dims[shape.rank++] = x->shape.dims[i];
  return nnk_reshape(b, x, &shape);
}

nnk_node *nnk_flattened(nnk_builder *b, nnk_node *x) {
  return x ? nnk_reshape(b, x, NNK_SHAPE(nnk_dim_product(b, &x->shape, 0, x->shape.rank))) : NULL;
}

nnk_node *nnk_take(nnk_builder *b, nnk_node *x, int axis, int64_t index) {
  return nnk_remove_axis(b, nnk_slice_axis(b, x, axis, index, 1, 1), axis);
}

nnk_node *nnk_along_axis(nnk_builder *b, nnk_node *vector, int axis, int rank) {
  if (!vector) return NULL;
  nnk_shape shape = {.rank = rank - axis};
  for (int i = 1; i < shape.rank; i++) shape.dims[i] = 1;
  shape.dims[0] = nnk_dim_product(b, &vector->shape, 0, vector->shape.rank);
  return nnk_reshape(b, vector, &shape);
}

nnk_node *nnk_iota(nnk_builder *b, nnk_dtype dtype, int64_t count, int axis, int rank) {
  void *room = NULL;
  nnk_node *iota = nnk_blank_constant(b, dtype, NNK_SHAPE(count), &room);
  for (int64_t i = 0; iota && i < count; i++) nnk_set_integer(room, dtype, i, i);
  return nnk_along_axis(b, iota, axis, rank);
}

nnk_node *nnk_stack(nnk_call *c, nnk_node *const *parts, int64_t count, int axis) {
  if (!count) return nnk_unsupported(c, "it stacks no tensors, so the result has no known shape");
  nnk_node **raised = nnk_check_memory(c->b, (void *)NNK_NEW(&c->scratch, nnk_node *, count));
  if (!raised) return NULL;
  for (int64_t i = 0; i < count; i++) raised[i] = nnk_insert_axis(c->b, parts[i], axis);
  return nnk_concat(c->b, raised, (int)count, axis);
}

nnk_node *nnk_convert(nnk_builder *b, nnk_node *x, nnk_dtype declared) {
  if (declared == NNK_F64) return nnk_with_doubles(b, x);
  if (nnk_dtype_is_float(declared)) x = nnk_without_doubles(b, x);
  x = nnk_cast(b, x, nnk_inner_dtype(declared));
  if (declared == NNK_F16) return nnk_unary(b, NNK_X_ROUND_F16, x);
  return declared == NNK_BF16 ? nnk_unary(b, NNK_X_ROUND_BF16, x) : x;
}

nnk_node *nnk_affine(nnk_builder *b, nnk_node *x, nnk_node *scale, nnk_node *shift) {
  if (scale) x = nnk_binary(b, NNK_X_MUL, x, scale);
  return shift ? nnk_binary(b, NNK_X_ADD, x, shift) : x;
}

nnk_node *nnk_scaled(nnk_builder *b, nnk_node *x, double factor) {
  return factor == 1 ? x : nnk_binary_with(b, NNK_X_MUL, x, factor);
}

nnk_node *nnk_clamped(nnk_builder *b, nnk_node *x, double low, double high) {
  return nnk_unary_with(b, NNK_X_CLAMP, x, (float)low, (float)high);
}

nnk_node *nnk_masked(nnk_builder *b, nnk_node *condition, nnk_node *x, double otherwise) {
  return x ? nnk_select(b, condition, x, nnk_scalar(b, x->dtype, otherwise)) : NULL;
}

nnk_node *nnk_logical(nnk_builder *b, nnk_expr_op op, nnk_node *x, nnk_node *y) {
  nnk_expr expr = {.operand_count = 2, .step_count = 1, .steps = {{(uint8_t)op, {0, 1}}}};
  return nnk_expression(b, &expr, (nnk_node *[]){x, y}, NNK_BOOL);
}

nnk_node *nnk_wrap_indices(nnk_builder *b, nnk_node *indices, int64_t size) {
  indices = nnk_cast(b, indices, NNK_I64);
  nnk_node *negative = nnk_binary_with(b, NNK_X_LESS, indices, 0);
  return nnk_select(b, negative, nnk_binary_with(b, NNK_X_ADD, indices, (double)size), indices);
}

nnk_node *nnk_saturate(nnk_builder *b, nnk_node *x, nnk_node *offset, nnk_dtype dtype) {
  double count = nnk_dtype_size(dtype) == 1 ? 0x1p8 : 0x1p16;
  double least = nnk_dtype_is_unsigned(dtype) ? 0 : -count / 2;
  x = nnk_affine(b, nnk_unary(b, NNK_X_ROUND, x), NULL, offset);
  return nnk_cast(b, nnk_clamped(b, x, least, least + count - 1), dtype);
}
