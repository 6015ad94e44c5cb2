#include <math.h>

#include "ir/internal.h"
#include "ir/ops/common.h"

static bool is_integer(const nnk_node *x) {
  return x->dtype != NNK_BOOL && !nnk_dtype_is_float(x->dtype);
}

nnk_node *nnk_expression(nnk_builder *b, const nnk_expr *expr, nnk_node *const *operands,
                         nnk_dtype dtype) {
  nnk_node prototype = {&nnk_op_map, (nnk_node **)operands, expr->operand_count, .expr = expr};
  prototype.attrs.type.dtype = dtype;
  return nnk_emit(b, &prototype);
}

static nnk_node *on_integers(nnk_builder *b, nnk_host_call call, nnk_node **operands, int count) {
  nnk_node prototype = {&nnk_op_integer, operands, count};
  prototype.attrs.host = call;
  return nnk_emit(b, &prototype);
}

static nnk_node *one_step(nnk_builder *b, nnk_expr_step step, nnk_node **operands, int count) {
  bool integers = false, bools = true;
  for (int i = 0; i < count; i++) {
    if (!operands[i] || b->status != NNK_OK) return NULL;
    if (i == 0 && step.op == NNK_X_SELECT) continue;
    integers |= is_integer(operands[i]);
    bools &= operands[i]->dtype == NNK_BOOL;
  }
  if (integers)
    return on_integers(b, (nnk_host_call){NNK_HOST_INTEGER, {step.op}}, operands, count);
  for (int i = 0; i < count; i++) step.args[i] = (uint8_t)i;
  return nnk_expression(b, &(nnk_expr){count, 1, {step}}, operands,
                        bools || nnk_is_comparison(step.op) ? NNK_BOOL : NNK_F32);
}

// A bound beyond what the type can hold is none.
static nnk_node *clamp_integers(nnk_builder *b, nnk_node *x, float low, float high) {
  double span = ldexp(1, 8 * (int)nnk_dtype_size(x->dtype));
  double least = nnk_dtype_is_unsigned(x->dtype) ? 0 : -span / 2;
  if (low > least) x = nnk_binary_with(b, NNK_X_MAX, x, low);
  return high < least + span ? nnk_binary_with(b, NNK_X_MIN, x, high) : x;
}

nnk_node *nnk_unary_with(nnk_builder *b, nnk_expr_op op, nnk_node *x, float k0, float k1) {
  if (!x || b->status != NNK_OK) return NULL;
  if (is_integer(x) && op == NNK_X_CLAMP) return clamp_integers(b, x, k0, k1);
  if (is_integer(x) && (op == NNK_X_FLOOR || op == NNK_X_CEIL || op == NNK_X_ROUND)) return x;
  return one_step(b, (nnk_expr_step){(uint8_t)op, {0}, k0, k1}, &x, 1);
}

nnk_node *nnk_unary(nnk_builder *b, nnk_expr_op op, nnk_node *x) {
  return nnk_unary_with(b, op, x, 0, 0);
}

nnk_node *nnk_binary(nnk_builder *b, nnk_expr_op op, nnk_node *x, nnk_node *y) {
  return one_step(b, (nnk_expr_step){(uint8_t)op}, (nnk_node *[]){x, y}, 2);
}

nnk_node *nnk_binary_with(nnk_builder *b, nnk_expr_op op, nnk_node *x, double y) {
  return x ? nnk_binary(b, op, x, nnk_scalar(b, x->dtype, y)) : NULL;
}

nnk_node *nnk_select(nnk_builder *b, nnk_node *condition, nnk_node *x, nnk_node *y) {
  return one_step(b, (nnk_expr_step){NNK_X_SELECT}, (nnk_node *[]){condition, x, y}, 3);
}

nnk_node *nnk_bitwise(nnk_builder *b, nnk_bit_op op, nnk_node *x, nnk_node *y) {
  return on_integers(b, (nnk_host_call){NNK_HOST_BITWISE, {op}}, (nnk_node *[]){x, y}, 2);
}

nnk_node *nnk_cast(nnk_builder *b, nnk_node *x, nnk_dtype dtype) {
  if (!x || b->status != NNK_OK) return NULL;
  if (x->dtype == dtype) return x;
  nnk_node prototype = NNK_PROTOTYPE(cast, x);
  prototype.attrs.type.dtype = dtype;
  return nnk_emit(b, &prototype);
}
