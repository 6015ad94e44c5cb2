// Maps, a step at a time, and integer arithmetic.
#include <math.h>

#include "onnx/write/writer.h"

// The steps that are one ONNX operator over the same operands.
static const char *const OPERATORS[NNK_EXPR_OP_COUNT] = {
    [NNK_X_ADD] = "Add",
    [NNK_X_SUB] = "Sub",
    [NNK_X_MUL] = "Mul",
    [NNK_X_DIV] = "Div",
    [NNK_X_MIN] = "Min",
    [NNK_X_MAX] = "Max",
    [NNK_X_POW] = "Pow",
    [NNK_X_FMOD] = "Mod",
    [NNK_X_EQUAL] = "Equal",
    [NNK_X_LESS] = "Less",
    [NNK_X_LESS_EQUAL] = "LessOrEqual",
    [NNK_X_SELECT] = "Where",
    [NNK_X_HARD_SWISH] = "HardSwish",
    [NNK_X_NEG] = "Neg",
    [NNK_X_ABS] = "Abs",
    [NNK_X_SIGN] = "Sign",
    [NNK_X_FLOOR] = "Floor",
    [NNK_X_CEIL] = "Ceil",
    [NNK_X_ROUND] = "Round",
    [NNK_X_SQRT] = "Sqrt",
    [NNK_X_EXP] = "Exp",
    [NNK_X_LOG] = "Log",
    [NNK_X_SIGMOID] = "Sigmoid",
    [NNK_X_TANH] = "Tanh",
    [NNK_X_ERF] = "Erf",
    [NNK_X_SOFTPLUS] = "Softplus",
    [NNK_X_GELU] = "Gelu",
    [NNK_X_SIN] = "Sin",
    [NNK_X_COS] = "Cos",
    [NNK_X_ATAN] = "Atan",
    [NNK_X_ASIN] = "Asin",
    [NNK_X_ACOS] = "Acos",
    [NNK_X_SINH] = "Sinh",
    [NNK_X_COSH] = "Cosh",
    [NNK_X_ASINH] = "Asinh",
    [NNK_X_ACOSH] = "Acosh",
    [NNK_X_SOFTSIGN] = "Softsign",
    [NNK_X_ELU] = "Elu",
    [NNK_X_CELU] = "Celu",
    [NNK_X_SELU] = "Selu",
};

static nnk_out_value *apply(nnk_writer *w, nnk_expr_op op, nnk_out_value *const *args) {
  if (!OPERATORS[op]) return nnk_out_refuse(w, nnk_expr_op_name(op));
  int count = nnk_expr_op_operands(op);
  nnk_out_value *y = nnk_out_apply(w, OPERATORS[op], args, count);
  if (op == NNK_X_FMOD) nnk_out_int(w, "fmod", 1);
  y->dtype = nnk_is_comparison(op) ? NNK_BOOL : args[count - 1]->dtype;
  return y;
}

static nnk_out_value *with_number(nnk_writer *w, const char *type, nnk_out_value *x,
                                  double number) {
  return NNK_OUT(w, type, x, nnk_out_scalar(w, x->dtype, number));
}

static nnk_out_value *scale_negatives(nnk_writer *w, nnk_out_value *x, nnk_out_value *slope) {
  nnk_out_value *negative = with_number(w, "Less", x, 0), *scaled = NNK_OUT(w, "Mul", x, slope);
  return apply(w, NNK_X_SELECT, (nnk_out_value *[]){negative, scaled, x});
}

nnk_out_value *nnk_out_clamped(nnk_writer *w, nnk_out_value *x, nnk_bounds bounds) {
  if (bounds.high == INFINITY && bounds.low == -INFINITY) return x;
  if (bounds.high == INFINITY && bounds.low == 0) return NNK_OUT(w, "Relu", x);
  nnk_out_value *low = nnk_out_scalar(w, NNK_F32, bounds.low);
  return NNK_OUT(w, "Clip", x, low, nnk_out_scalar(w, NNK_F32, bounds.high));
}

static nnk_out_value *hard_sigmoid(nnk_writer *w, nnk_out_value *x, float alpha, float beta) {
  nnk_out_value *y = NNK_OUT(w, "HardSigmoid", x);
  nnk_out_float(w, "alpha", alpha);
  nnk_out_float(w, "beta", beta);
  return y;
}

static nnk_out_value *exponential_unit(nnk_writer *w, const nnk_expr_step *step, nnk_out_value *x) {
  nnk_out_value *y = NNK_OUT(w, OPERATORS[step->op], x);
  nnk_out_float(w, "alpha", step->k0);
  if (step->op == NNK_X_SELU) nnk_out_float(w, "gamma", step->k1);
  return y;
}

// In the order that importers recognise.
static nnk_out_value *gelu_by_erf(nnk_writer *w, nnk_out_value *x) {
  nnk_out_value *gate =
      with_number(w, "Add", NNK_OUT(w, "Erf", with_number(w, "Div", x, sqrt(2))), 1);
  return with_number(w, "Mul", NNK_OUT(w, "Mul", x, gate), 0.5);
}

// An operand or a step's result. It is bool where ONNX's is, until a real is needed.
typedef struct term {
  nnk_out_value *value;
  nnk_shape shape;  // exact in its rank and in which sizes are 1
} term;

static nnk_shape spread(nnk_shape x, nnk_shape y) {
  nnk_shape *longer = x.rank < y.rank ? &y : &x, *shorter = x.rank < y.rank ? &x : &y;
  for (int back = 1; back <= shorter->rank; back++)
    if (longer->dims[longer->rank - back] == 1)
      longer->dims[longer->rank - back] = shorter->dims[shorter->rank - back];
  return *longer;
}

// Whether broadcasting `y` against `x` surely leaves x's shape.
static bool covers(const nnk_shape *x, const nnk_shape *y) {
  for (int back = 1; back <= y->rank; back++)
    if (back > x->rank || (x->dims[x->rank - back] == 1 && y->dims[y->rank - back] != 1))
      return false;
  return true;
}

// The value of a constant that broadcasts to nothing new beside `other`, or else NaN.
static double number_in(const term *t, const term *other) {
  const nnk_dense *dense = t->value->dense;
  if (!dense || nnk_dense_elements(dense) != 1 || !dense->data || !covers(&other->shape, &t->shape))
    return NAN;
  return nnk_get_real(dense->data, dense->dtype, 0);
}

// NULL unless the step is logic on bools.
static nnk_out_value *write_logic(nnk_writer *w, nnk_expr_op op, const term *x, const term *y) {
  if (op == NNK_X_SUB && y->value->dtype == NNK_BOOL && number_in(x, y) == 1)
    return NNK_OUT(w, "Not", y->value);
  if (x->value->dtype != NNK_BOOL) return NULL;
  if (op == NNK_X_EQUAL && number_in(y, x) == 0) return NNK_OUT(w, "Not", x->value);
  if (y->value->dtype != NNK_BOOL) return NULL;
  if (op == NNK_X_MIN || op == NNK_X_MUL) return NNK_OUT(w, "And", x->value, y->value);
  if (op == NNK_X_MAX) return NNK_OUT(w, "Or", x->value, y->value);
  if (op == NNK_X_EQUAL) return NNK_OUT(w, "Equal", x->value, y->value);
  return NULL;
}

static nnk_out_value *write_prelu(nnk_writer *w, const term *terms, nnk_out_value *const *args) {
  double slope = number_in(&terms[1], &terms[0]);
  if (isnan(slope))
    return covers(&terms[0].shape, &terms[1].shape) ? NNK_OUT(w, "PRelu", args[0], args[1])
                                                    : scale_negatives(w, args[0], args[1]);
  nnk_out_value *y = NNK_OUT(w, "LeakyRelu", args[0]);
  nnk_out_float(w, "alpha", slope);
  return y;
}

static nnk_out_value *write_step(nnk_writer *w, const nnk_expr_step *step, const term *terms) {
  nnk_expr_op op = step->op;
  int count = nnk_expr_op_operands(op);
  if (!count) return nnk_out_scalar(w, NNK_F32, step->k0);
  nnk_out_value *logic = count == 2 ? write_logic(w, op, &terms[0], &terms[1]) : NULL;
  if (logic) return logic;
  nnk_out_value *x = nnk_out_cast(w, terms[0].value, op == NNK_X_SELECT ? NNK_BOOL : NNK_F32),
                *args[3] = {x, x, x};
  for (int i = 1; i < count; i++) args[i] = nnk_out_cast(w, terms[i].value, NNK_F32);
  switch (op) {
    case NNK_X_MAX:
      return number_in(&terms[1], &terms[0]) == 0 ? NNK_OUT(w, "Relu", x) : apply(w, op, args);
    case NNK_X_PRELU:
      return write_prelu(w, terms, args);
    case NNK_X_CLAMP:
      return nnk_out_clamped(w, x, (nnk_bounds){step->k0, step->k1});
    case NNK_X_HARD_SIGMOID:
      return hard_sigmoid(w, x, step->k0, step->k1);
    case NNK_X_ELU:
    case NNK_X_CELU:
    case NNK_X_SELU:
      return exponential_unit(w, step, x);
    case NNK_X_HARD_SWISH:
      return w->opset >= 14 ? apply(w, op, args)
                            : NNK_OUT(w, "Mul", x, hard_sigmoid(w, x, 1.0F / 6, 0.5F));
    case NNK_X_GELU:
      return w->opset >= 20 ? apply(w, op, args) : gelu_by_erf(w, x);
    case NNK_X_ROUND_F16:
    case NNK_X_ROUND_BF16:
      return nnk_out_cast(w, nnk_out_cast(w, x, op == NNK_X_ROUND_F16 ? NNK_F16 : NNK_BF16),
                          NNK_F32);
    case NNK_X_EXPM1:
      return with_number(w, "Sub", NNK_OUT(w, "Exp", x), 1);
    case NNK_X_LOG1P:
      return NNK_OUT(w, "Log", with_number(w, "Add", x, 1));
    default:
      return apply(w, op, args);
  }
}

nnk_out_value *nnk_write_map(nnk_writer *w) {
  const nnk_node *node = w->node;
  term terms[NNK_EXPR_MAX_OPERANDS + NNK_EXPR_MAX_STEPS], *result = terms;
  for (size_t i = 0; i < NNK_COUNT(terms); i++) terms[i] = (term){&w->placeholder};
  for (int i = 0; i < node->input_count; i++)
    terms[i] = (term){nnk_out_input(w, i), node->inputs[i]->shape};
  for (int s = 0; s < node->expr->step_count; s++) {
    const nnk_expr_step *step = &node->expr->steps[s];
    term args[3] = {terms[0], terms[0], terms[0]};
    result = &terms[NNK_EXPR_MAX_OPERANDS + s];
    for (int i = 0; i < nnk_expr_op_operands(step->op); i++) {
      args[i] = terms[step->args[i]];
      result->shape = spread(result->shape, args[i].shape);
    }
    result->value = write_step(w, step, args);
  }
  nnk_out_value *y = nnk_out_cast(w, result->value, node->dtype);
  if (covers(&result->shape, &node->shape)) return y;
  return NNK_OUT(w, "Expand", y, nnk_out_sizes(w, node->shape.dims, node->shape.rank));
}

static bool is_clamped_to_bytes(const nnk_node *x) {
  if (!nnk_is(x, map) || x->expr->step_count == 0) return false;
  const nnk_expr_step *last = &x->expr->steps[x->expr->step_count - 1];
  return last->op == NNK_X_CLAMP && last->k0 >= 0 && last->k1 <= UINT8_MAX;
}

static bool rounds_pixels(const nnk_node *x) {
  return nnk_is(x, map) && x->keep_float && x->input_count == 1 && x->expr->step_count == 1 &&
         x->expr->steps[0].op == NNK_X_ROUND && is_clamped_to_bytes(x->inputs[0]);
}

// The end of a frame's conversion, cast(reshape(transpose(round(x)))) with or without those moves,
// as a QuantizeLinear. An NPU runs that, where Round and Cast go to its CPU. NULL for any other
// cast.
static nnk_out_value *write_pixels(nnk_writer *w) {
  if (w->node->dtype != NNK_U8 || w->is_handoff) return NULL;
  const nnk_node *moved = w->node->inputs[0];
  if (nnk_is(moved, reshape)) moved = moved->inputs[0];
  const nnk_node *rounded = nnk_is(moved, transpose) ? moved->inputs[0] : moved;
  if (!rounds_pixels(rounded)) return NULL;
  nnk_out_value *x = w->values[rounded->inputs[0]->id];
  if (moved != rounded)
    x = nnk_out_transposed(w, x, moved->attrs.transpose.order, moved->shape.rank);
  return nnk_out_bytes(w, x, &moved->shape);
}

nnk_out_value *nnk_write_cast(nnk_writer *w) {
  nnk_out_value *pixels = write_pixels(w);
  if (pixels) return pixels;
  return nnk_out_cast(w, nnk_out_input(w, 0), w->node->dtype);
}

static nnk_out_value *write_bitwise(nnk_writer *w, nnk_bit_op op, nnk_out_value *x,
                                    nnk_out_value *y) {
  static const char *const LOGICAL[] = {"And", "Or", "Xor"};
  static const char *const BITWISE[] = {"BitwiseAnd", "BitwiseOr", "BitwiseXor"};
  if (op < NNK_SHIFT_LEFT) {
    if (x->dtype != NNK_BOOL) nnk_out_need(w, 18, "a bitwise operation");
    return NNK_OUT(w, x->dtype == NNK_BOOL ? LOGICAL[op] : BITWISE[op], x, y);
  }
  if (op == NNK_SHIFT_RIGHT && !nnk_dtype_is_unsigned(x->dtype))
    return nnk_out_refuse(w, "shifting a signed integer right");
  nnk_dtype wide = x->dtype == NNK_U8 || x->dtype == NNK_U32 ? x->dtype : NNK_U64;
  x = nnk_out_cast(w, x, wide);
  nnk_out_value *shifted = NNK_OUT(w, "BitShift", x, nnk_out_cast(w, y, wide));
  nnk_out_string(w, "direction", op == NNK_SHIFT_LEFT ? "LEFT" : "RIGHT");
  return shifted;
}

nnk_out_value *nnk_write_integer(nnk_writer *w) {
  const nnk_node *node = w->node;
  int64_t op = node->attrs.host.parameters[0];
  nnk_out_value *x = nnk_out_input(w, 0), *args[3] = {x, x, x}, *y = NULL;
  if (node->attrs.host.kind == NNK_HOST_BITWISE) {
    y = write_bitwise(w, (nnk_bit_op)op, x, nnk_out_input(w, 1));
  } else {
    for (int i = op == NNK_X_SELECT; i < node->input_count; i++)
      args[i] = nnk_out_widened(w, nnk_out_input(w, i));
    y = op == NNK_X_PRELU ? scale_negatives(w, args[0], args[1]) : apply(w, (nnk_expr_op)op, args);
  }
  return nnk_out_cast(w, y, node->dtype);
}
