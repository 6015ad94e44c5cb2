// Folding in float64 what the model has in float64. Such constants decide sizes and indices, where
// the last bits matter: rounded to float32, a spacing of 0.01 fits into 1 more than 100 times.
#include <math.h>

#include "base/limits.h"
#include "ir/internal.h"
#include "ir/ops/common.h"

static double least_of(double a, double b) { return isnan(a) || a < b ? a : b; }
static double most_of(double a, double b) { return isnan(a) || a > b ? a : b; }

// The rest are computed in float32.
static double apply_rarely(const nnk_expr_step *step, double a, double b) {
  nnk_expr one = {2, 1, {{step->op, {0, 1}, step->k0, step->k1}}};
  return nnk_expr_evaluate(&one, (float[]){(float)a, (float)b});
}

static double apply(const nnk_expr_step *step, const double *values) {
  double a = values[step->args[0]], b = values[step->args[1]];
  // clang-format off
  switch (step->op) {
    case NNK_X_ADD: return a + b;
    case NNK_X_SUB: return a - b;
    case NNK_X_MUL: return a * b;
    case NNK_X_DIV: return a / b;
    case NNK_X_MIN: return least_of(a, b);
    case NNK_X_MAX: return most_of(a, b);
    case NNK_X_POW: return pow(a, b);
    case NNK_X_FMOD: return fmod(a, b);
    case NNK_X_EQUAL: return a == b;
    case NNK_X_LESS: return a < b;
    case NNK_X_LESS_EQUAL: return a <= b;
    case NNK_X_SELECT: return a != 0 ? b : values[step->args[2]];
    case NNK_X_CLAMP: return least_of(most_of(a, step->k0), step->k1);
    case NNK_X_NEG: return -a;
    case NNK_X_ABS: return fabs(a);
    case NNK_X_FLOOR: return floor(a);
    case NNK_X_CEIL: return ceil(a);
    case NNK_X_ROUND: return rint(a);
    case NNK_X_SQRT: return sqrt(a);
    case NNK_X_EXP: return exp(a);
    case NNK_X_LOG: return log(a);
    default: return apply_rarely(step, a, b);
  }
  // clang-format on
}

static void evaluate_map(const nnk_node *map, const nnk_dense *inputs, const nnk_dense *out) {
  double values[NNK_EXPR_MAX_OPERANDS + NNK_EXPR_MAX_STEPS] = {0};
  nnk_host_walk walk = nnk_walk_make(out, inputs, map->input_count);
  for (int64_t i = 0; i < nnk_dense_elements(out); i++, nnk_walk_next(&walk)) {
    for (int k = 0; k < map->input_count; k++)
      values[k] = nnk_get_real(inputs[k].data, inputs[k].dtype, walk.at[k]);
    double result = values[0];
    for (int s = 0; s < map->expr->step_count; s++)
      result = values[NNK_EXPR_MAX_OPERANDS + s] = apply(&map->expr->steps[s], values);
    nnk_set_real(out->data, out->dtype, i, result);
  }
}

bool nnk_folds_in_doubles(const nnk_node *node) {
  bool any = false, small = nnk_shape_elements(&node->shape) <= NNK_MOST_DOUBLES;
  for (int i = 0; i < node->input_count; i++) {
    any |= node->inputs[i]->doubles != NULL;
    small &= nnk_shape_elements(&node->inputs[i]->shape) <= NNK_MOST_DOUBLES;
  }
  bool takes_any_type =
      nnk_only_moves(node) || nnk_is(node, pad) || (node->op->host_call && !nnk_is(node, matmul));
  return any && small && (nnk_is(node, map) || takes_any_type);
}

// `dense` holds the values of `x`, or only its first.
static nnk_dense widened(nnk_builder *b, nnk_arena *scratch, const nnk_node *x, nnk_dense dense) {
  if (dense.dtype != NNK_F32) return dense;
  int64_t count = nnk_dense_elements(&dense);
  double *values = nnk_check_memory(b, NNK_NEW(scratch, double, count));
  for (int64_t i = 0; values && i < count; i++) values[i] = nnk_double_at(x, i);
  dense.data = values;
  dense.dtype = NNK_F64;
  return dense;
}

const double *nnk_evaluate_doubles(nnk_builder *b, const nnk_node *node, nnk_dense *inputs,
                                   const nnk_dense *out, nnk_arena *scratch) {
  for (int i = 0; i < node->input_count; i++)
    inputs[i] = widened(b, scratch, node->inputs[i], inputs[i]);
  int64_t count = nnk_dense_elements(out);
  nnk_dense wide = *out;
  if (out->dtype == NNK_F32) {
    wide.dtype = NNK_F64;
    wide.data = nnk_check_memory(b, NNK_NEW(&b->graph->arena, double, count));
    b->graph->folded_bytes += count * (int64_t)sizeof(double);
  }
  if (b->status != NNK_OK) return NULL;
  if (nnk_is(node, map))
    evaluate_map(node, inputs, &wide);
  else
    nnk_evaluate(b, node, inputs, &wide, scratch);
  if (out->dtype != NNK_F32) return NULL;
  nnk_cast_array(out->data, NNK_F32, wide.data, NNK_F64, count);
  return wide.data;
}

double nnk_double_at(const nnk_node *x, int64_t index) {
  return x->doubles ? x->doubles[nnk_is(x, fill) ? 0 : index] : nnk_real_at(x, index);
}

nnk_node *nnk_with_doubles(nnk_builder *b, nnk_node *x) {
  if (!x || !nnk_is_known(x) || x->doubles || x->weights.bits) return nnk_cast(b, x, NNK_F32);
  int64_t count = nnk_is(x, fill) ? 1 : nnk_shape_elements(&x->shape);
  int64_t bytes = count * (int64_t)(sizeof(double) + sizeof(float));
  if (count > NNK_MOST_DOUBLES || bytes > NNK_MAX_FOLDED_BYTES - b->graph->folded_bytes)
    return nnk_cast(b, x, NNK_F32);
  b->graph->folded_bytes += bytes;
  double *doubles = nnk_check_memory(b, NNK_NEW(&b->graph->arena, double, count));
  float *floats = nnk_check_memory(b, NNK_NEW(&b->graph->arena, float, count));
  if (!doubles || !floats) return NULL;
  nnk_cast_array(doubles, NNK_F64, x->data, x->dtype, count);
  nnk_cast_array(floats, NNK_F32, doubles, NNK_F64, count);
  nnk_node *result = nnk_leaf(b, x->op, NNK_F32, &x->shape, floats);
  if (result) result->doubles = doubles;
  return result;
}

nnk_node *nnk_without_doubles(nnk_builder *b, nnk_node *x) {
  return x && x->doubles ? nnk_leaf(b, x->op, NNK_F32, &x->shape, x->data) : x;
}
