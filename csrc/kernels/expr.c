#include "kernels/expr.h"

#include "kernels/rows/rows.h"

static const struct {
  const char *name;
  int operands, cost;
} OPS[NNK_EXPR_OP_COUNT] = {
#define X(name, operands, cost) {#name, operands, cost},
    NNK_EXPR_OPS(X)
#undef X
};

const char *nnk_expr_op_name(nnk_expr_op op) { return OPS[op].name; }
int nnk_expr_op_operands(nnk_expr_op op) { return OPS[op].operands; }

int nnk_expr_cost(const nnk_expr *expr) {
  int cost = 0;
  for (int i = 0; i < expr->step_count; i++) cost += OPS[expr->steps[i].op].cost;
  return cost;
}

bool nnk_expr_valid(const nnk_expr *expr) {
  if (expr->operand_count < 0 || expr->operand_count > NNK_EXPR_MAX_OPERANDS) return false;
  if (expr->step_count < 0 || expr->step_count > NNK_EXPR_MAX_STEPS) return false;
  for (int i = 0; i < expr->step_count; i++) {
    const nnk_expr_step *step = &expr->steps[i];
    if (step->op >= NNK_EXPR_OP_COUNT) return false;
    for (int arg = 0; arg < OPS[step->op].operands; arg++) {
      int value = step->args[arg];
      bool earlier_step = value >= NNK_EXPR_MAX_OPERANDS && value < NNK_EXPR_MAX_OPERANDS + i;
      if (value >= expr->operand_count && !earlier_step) return false;
    }
  }
  return expr->operand_count > 0 || expr->step_count > 0;
}

static float evaluate_step(const nnk_expr_step *step, const float *values) {
  if (step->op == NNK_X_CONST) return step->k0;
  float reals[3] = {0}, result = 0;
  for (int arg = 0; arg < OPS[step->op].operands; arg++) reals[arg] = values[step->args[arg]];
  nnk_reals arguments[3] = {{&reals[0], 1}, {&reals[1], 1}, {&reals[2], 1}};
  nnk_expr_step local = {step->op, {0, 1, 2}, step->k0, step->k1};
  nnk_rows_scalar.steps[step->op](&result, arguments, &local, 1);
  return result;
}

float nnk_expr_evaluate(const nnk_expr *expr, const float *operands) {
  if (expr->step_count == 0) return operands[0];
  float values[NNK_EXPR_MAX_OPERANDS + NNK_EXPR_MAX_STEPS], result = 0;
  for (int i = 0; i < expr->operand_count; i++) values[i] = operands[i];
  for (int i = 0; i < expr->step_count; i++)
    result = values[NNK_EXPR_MAX_OPERANDS + i] = evaluate_step(&expr->steps[i], values);
  return result;
}
