// Elementwise arithmetic, comparisons and bit operations on integers.
#include "ir/ops/common.h"

static nnk_status check_operation(const nnk_node *node, nnk_diag *diag) {
  const nnk_host_call *call = &node->attrs.host;
  int64_t op = call->parameters[0];
  bool bitwise = call->kind == NNK_HOST_BITWISE;
  NNK_TRY(nnk_expect_within(node, "the kind of call", call->kind, NNK_HOST_INTEGER,
                            NNK_HOST_BITWISE, diag));
  NNK_TRY(nnk_expect_within(node, "the operation", op, 0,
                            bitwise ? NNK_SHIFT_RIGHT : NNK_EXPR_OP_COUNT - 1, diag));
  int operands = bitwise ? 2 : nnk_host_integer_operands(op);
  if (!operands)
    return nnk_fail_at(diag, node, NNK_UNSUPPORTED,
                       "%s does not take integers. Cast them to a float type first",
                       nnk_expr_op_name((nnk_expr_op)op));
  return nnk_expect_within(node, "the number of inputs", node->input_count, operands, operands,
                           diag);
}

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  NNK_TRY(check_operation(node, diag));
  int first = node->input_count == 3;  // a selection's values come after its condition
  nnk_dtype dtype = node->inputs[first]->dtype;
  const nnk_host_call *call = &node->attrs.host;
  bool is_power = call->kind == NNK_HOST_INTEGER && call->parameters[0] == NNK_X_POW;
  bool real_exponent = is_power && node->inputs[1]->dtype == NNK_F32;
  for (int i = 0; i < node->input_count && !real_exponent; i++)
    NNK_TRY(nnk_expect_dtype(node, i, i < first ? NNK_BOOL : dtype, diag));
  if (nnk_dtype_is_float(dtype))
    return nnk_bad_node(diag, node, "it takes integers, not type %s", nnk_dtype_name(dtype));
  node->dtype =
      call->kind == NNK_HOST_INTEGER && nnk_is_comparison(call->parameters[0]) ? NNK_BOOL : dtype;
  return nnk_infer_broadcast(graph, node, diag);
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  (void)graph;
  static const char *const BIT_OPS[] = {"and", "or", "xor", "shift_left", "shift_right"};
  int64_t op = node->attrs.host.parameters[0];
  nnk_bytes_printf(
      text, " %s",
      node->attrs.host.kind == NNK_HOST_BITWISE ? BIT_OPS[op] : nnk_expr_op_name((nnk_expr_op)op));
}

const nnk_op nnk_op_integer = {
    .name = "integer",
    .engine = NNK_ENGINE_HOST,
    .min_inputs = 1,
    .max_inputs = 3,
    .infer = infer,
    .reference = nnk_evaluate_on_host,
    .host_call = nnk_stored_host_call,
    .print = print,
};
