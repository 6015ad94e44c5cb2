#include <ctype.h>

#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  if (!node->expr || node->expr->operand_count != node->input_count || !nnk_expr_valid(node->expr))
    return nnk_bad_node(diag, node, "its expression is malformed");
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i]->dtype != NNK_BOOL) NNK_TRY(nnk_expect_dtype(node, i, NNK_F32, diag));
  NNK_TRY(nnk_infer_declared_dtype(node, diag));
  if (node->dtype != NNK_F32 && node->dtype != NNK_BOOL)
    return nnk_bad_node(diag, node, "an expression cannot give %s", nnk_dtype_name(node->dtype));
  return nnk_infer_broadcast(graph, node, diag);
}

static nnk_status evaluate(const nnk_evaluation *e) {
  nnk_host_walk walk = nnk_walk_make(e->out, e->inputs, e->node->input_count);
  float values[NNK_EXPR_MAX_OPERANDS] = {0};
  int64_t index = 0;
  do {
    for (int i = 0; i < walk.count; i++) {
      const nnk_dense *x = &e->inputs[i];
      values[i] = x->dtype == NNK_F32 ? ((const float *)x->data)[walk.at[i]]
                                      : (float)(((const uint8_t *)x->data)[walk.at[i]] != 0);
    }
    float result = nnk_expr_evaluate(e->node->expr, values);
    if (e->out->dtype == NNK_F32)
      ((float *)e->out->data)[index++] = result;
    else
      ((uint8_t *)e->out->data)[index++] = result != 0;
  } while (nnk_walk_next(&walk));
  return NNK_OK;
}

static void print_step(const nnk_node *node, const nnk_expr_step *step, nnk_bytes *text) {
  if (step->op == NNK_X_CONST) {
    nnk_bytes_printf(text, "%g", step->k0);
    return;
  }
  for (const char *c = nnk_expr_op_name(step->op); *c; c++)
    nnk_bytes_printf(text, "%c", tolower((unsigned char)*c));
  for (int i = 0; i < nnk_expr_op_operands(step->op); i++) {
    int value = step->args[i];
    bool operand = value < NNK_EXPR_MAX_OPERANDS;
    nnk_bytes_printf(text, "%s%c%d", i ? ", " : "(", operand ? '%' : 't',
                     operand ? node->inputs[value]->id : value - NNK_EXPR_MAX_OPERANDS);
  }
  if (step->op == NNK_X_CLAMP || step->op == NNK_X_HARD_SIGMOID || step->op == NNK_X_SELU)
    nnk_bytes_printf(text, ", %g, %g", step->k0, step->k1);
  if (step->op == NNK_X_ELU || step->op == NNK_X_CELU) nnk_bytes_printf(text, ", %g", step->k0);
  nnk_bytes_printf(text, ")");
}

// Reads: {t0 = add(%1, %2); sigmoid(t0)}
static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  (void)graph;
  for (int s = 0; s < node->expr->step_count; s++) {
    bool last = s + 1 == node->expr->step_count;
    nnk_bytes_printf(text, s ? "; " : " {");
    if (!last) nnk_bytes_printf(text, "t%d = ", s);
    print_step(node, &node->expr->steps[s], text);
    if (last) nnk_bytes_printf(text, "}");
  }
}

static int64_t work(const nnk_node *node) { return node->expr->step_count; }

const nnk_op nnk_op_map = {
    .name = "map",
    .engine = NNK_ENGINE_ELEMENTWISE,
    .max_inputs = NNK_EXPR_MAX_OPERANDS,
    .infer = infer,
    .reference = evaluate,
    .work = work,
    .print = print,
};
