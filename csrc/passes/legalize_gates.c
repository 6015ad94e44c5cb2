// A sigmoid of few values => 1 / (1 + exp(-x)), which nncase computes exactly, on the CPU. Its own
// sigmoid is a table, and the error of a gate is multiplied by every value that it scales.
//
// This is only for a graph that goes with a scheme: calibration would round exp(-x) to 8 bits.
#include "passes/formula.h"
#include "passes/legalize.h"

bool nnk_is_gate_part(const nnk_node *node) {
  if (!nnk_is(node, map) || nnk_shape_elements(&node->shape) > NNK_NNCASE_GATE_VALUES) return false;
  if (nnk_step_as(node->expr, nnk_result_of(node->expr), NNK_X_ADD)) node = node->inputs[0];
  return nnk_is(node, map) && nnk_step_as(node->expr, nnk_result_of(node->expr), NNK_X_EXP);
}

static nnk_status legalize_gate(nnk_rewriter *rw, nnk_node *map) {
  const nnk_expr *expr = map->expr;
  if (expr->step_count != 1 || expr->steps[0].op != NNK_X_SIGMOID || map->input_count != 1 ||
      nnk_shape_elements(&map->shape) > NNK_NNCASE_GATE_VALUES) {
    return NNK_OK;
  }
  nnk_builder *b = &rw->build;
  nnk_node *odds = nnk_unary(b, NNK_X_EXP, nnk_unary(b, NNK_X_NEG, map->inputs[0]));
  nnk_node *whole = nnk_binary_with(b, NNK_X_ADD, odds, 1);
  return nnk_replace(rw, map, nnk_binary(b, NNK_X_DIV, nnk_scalar(b, NNK_F32, 1), whole));
}

const nnk_pass nnk_pass_legalize_gates = {
    .name = "legalize-gates",
    .summary = "Writes a sigmoid of few values with Exp, which nncase computes exactly",
    .root = &nnk_op_map,
    .rewrite = legalize_gate,
};
