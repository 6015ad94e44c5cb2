// Branches and loops, which are decided and unrolled during the import.
#include "onnx/ops/call.h"

static const nnk_graph_proto *subgraph(nnk_call *c, const char *name, int64_t input_count) {
  const nnk_attribute *attribute = nnk_attr(c, name);
  if (!attribute || !attribute->graph)
    nnk_invalid(c, "the attribute '%s' must be a graph", name);
  else if (attribute->graph->inputs.count != input_count)
    nnk_invalid(c, "'%s' has %lld inputs, and needs %lld", name,
                (long long)attribute->graph->inputs.count, (long long)input_count);
  return attribute && nnk_ok(c) ? attribute->graph : NULL;
}

static nnk_onnx_value *new_values(nnk_call *c, int64_t count) {
  return nnk_check_memory(c->b, NNK_NEW(&c->scratch, nnk_onnx_value, count));
}

// Returns the body's outputs, or NULL.
static nnk_onnx_value *run(nnk_call *c, const nnk_graph_proto *body, const nnk_onnx_value *inputs) {
  nnk_scope scope = *c->scope;
  scope.outer = c->scope;
  scope.graph = body;
  scope.depth++;
  nnk_onnx_value *outputs = new_values(c, body->outputs.count);
  if (outputs)
    nnk_import_body(c->importer, &scope, inputs, inputs ? body->inputs.count : 0, outputs);
  return nnk_ok(c) ? outputs : NULL;
}

static bool is_true(nnk_call *c, nnk_node *condition, const char *name) {
  if (!condition) return nnk_invalid(c, "the condition '%s' is not a tensor", name);
  condition = nnk_require_known(c, condition, name);
  if (condition && nnk_shape_elements(&condition->shape) != 1)
    nnk_invalid(c, "the condition '%s' must be one value", name);
  return condition && nnk_ok(c) && nnk_real_at(condition, 0) != 0;
}

static nnk_node *branch(nnk_call *c) {
  bool taken = is_true(c, c->x, c->node->inputs.items[0]);
  const nnk_graph_proto *body = subgraph(c, taken ? "then_branch" : "else_branch", 0);
  if (!body ||
      !nnk_expect_count(c, (int)body->outputs.count, c->output_count, "a branch's outputs"))
    return NULL;
  const nnk_onnx_value *results = run(c, body, NULL);
  for (int i = 0; results && i < c->output_count; i++) c->outputs[i] = results[i];
  return NULL;
}

// What each iteration of a loop gave, from its first carried value on.
typedef NNK_LIST(const nnk_onnx_value *) history;

static void record_iteration(nnk_call *c, history *iterations, const nnk_onnx_value *results,
                             nnk_onnx_value *carried, int count) {
  for (int i = 0; i < count; i++) carried[i] = results[i];
  if (!NNK_PUSH(&c->scratch, iterations, results)) nnk_check_memory(c->b, NULL);
}

// Makes output `index` the stack of that result of every iteration.
static void stack_iterations(nnk_call *c, const history *iterations, int index, int64_t axis,
                             bool reversed) {
  if (!nnk_wants_output(c, index)) return;
  nnk_node **parts =
      nnk_check_memory(c->b, (void *)NNK_NEW(&c->scratch, nnk_node *, iterations->count));
  for (int64_t i = 0; parts && i < iterations->count; i++) {
    const nnk_onnx_value *part =
        &iterations->items[reversed ? iterations->count - 1 - i : i][index];
    if (!part->node) nnk_invalid(c, "output %d of an iteration is not a tensor", index);
    parts[i] = part->node;
    c->outputs[index].declared = part->declared;
  }
  if (!parts || !nnk_ok(c)) return;
  int position = iterations->count ? nnk_axis(c, axis, parts[0]->shape.rank + 1) : 0;
  c->outputs[index].node = nnk_stack(c, parts, iterations->count, position);
}

static nnk_node *loop(nnk_call *c) {
  enum { ITERATION, CONDITION, CARRIED };  // the operator's inputs, and the body's
  int carried = (int)nnk_max(c->input_count - CARRIED, 0);
  const nnk_graph_proto *body = subgraph(c, "body", CARRIED + carried);
  nnk_onnx_value *state = new_values(c, CARRIED + carried);
  if (!body || !state) return NULL;
  if (body->outputs.count < 1 + nnk_max(carried, c->output_count))
    return nnk_invalid(c, "its body has too few outputs");
  for (int i = 0; i < carried; i++) state[CARRIED + i] = c->inputs[CARRIED + i];
  int64_t most = nnk_read_integer(c, NULL, ITERATION, INT64_MAX);
  nnk_node *condition = nnk_operand_at(c, CONDITION);
  bool going = !condition || is_true(c, condition, c->node->inputs.items[CONDITION]);
  state[CONDITION] = (nnk_onnx_value){nnk_scalar(c->b, NNK_BOOL, 1), NNK_BOOL};
  history iterations = {0};
  while (going && iterations.count < most && nnk_ok(c)) {
    state[ITERATION] =
        (nnk_onnx_value){nnk_scalar(c->b, NNK_I64, (double)iterations.count), NNK_I64};
    const nnk_onnx_value *results = run(c, body, state);
    if (!results) return NULL;
    record_iteration(c, &iterations, results + 1, state + CARRIED, carried);
    if (condition && iterations.count < most)
      going = is_true(c, results[0].node, body->outputs.items[0]);
  }
  for (int i = 0; i < c->output_count && i < carried; i++) c->outputs[i] = state[CARRIED + i];
  for (int i = carried; i < c->output_count; i++) stack_iterations(c, &iterations, i, 0, false);
  return NULL;
}

// Entry `index` of a list attribute that defaults to zeros.
static int64_t entry(nnk_call *c, const char *name, int index) {
  const nnk_attribute *list = nnk_attr(c, name);
  if (list && list->integers && index < list->count) return list->integers[index];
  if (list) nnk_invalid(c, "'%s' has too few integers", name);
  return 0;
}

// Puts item `iteration` of each scanned input in `state`. Returns false when there is no such
// iteration.
static bool slice_scanned(nnk_call *c, int carried, int64_t iteration, nnk_onnx_value *state) {
  int64_t length = 0;
  for (int i = carried; i < c->input_count; i++) {
    nnk_node *x = nnk_operand_at(c, i);
    if (!x) return nnk_invalid(c, "input %d must be a tensor", i);
    int axis = nnk_axis(c, entry(c, "scan_input_axes", i - carried), x->shape.rank);
    int64_t size = nnk_static_size(c, x->shape.dims[axis]);
    if (i > carried && size != length) nnk_invalid(c, "the scanned inputs differ in length");
    length = size;
    if (iteration >= length || !nnk_ok(c)) continue;
    int64_t index =
        entry(c, "scan_input_directions", i - carried) ? length - 1 - iteration : iteration;
    state[i] = (nnk_onnx_value){nnk_take(c->b, x, axis, index), c->inputs[i].declared};
  }
  return iteration < length && nnk_ok(c);
}

static nnk_node *scan(nnk_call *c) {
  int64_t scanned = nnk_attr_int(c, "num_scan_inputs", 0);
  if (c->opset < 9) return nnk_unsupported(c, "the batched Scan of opset 8 is not supported");
  if (scanned < 1 || scanned > c->input_count)
    return nnk_invalid(c, "num_scan_inputs is out of range");
  int carried = c->input_count - (int)scanned;
  const nnk_graph_proto *body = subgraph(c, "body", c->input_count);
  nnk_onnx_value *state = new_values(c, c->input_count);
  if (!body || !state) return NULL;
  if (body->outputs.count < nnk_max(carried, c->output_count))
    return nnk_invalid(c, "its body has too few outputs");
  for (int i = 0; i < carried; i++) state[i] = c->inputs[i];
  history iterations = {0};
  while (slice_scanned(c, carried, iterations.count, state)) {
    const nnk_onnx_value *results = run(c, body, state);
    if (results) record_iteration(c, &iterations, results, state, carried);
  }
  for (int i = 0; i < c->output_count && i < carried; i++) c->outputs[i] = state[i];
  for (int i = carried; i < c->output_count; i++)
    stack_iterations(c, &iterations, i, entry(c, "scan_output_axes", i - carried),
                     entry(c, "scan_output_directions", i - carried));
  return NULL;
}

const nnk_operator nnk_control_operators[] = {
    NNK_OPERATOR("If", 1, "bool", "else_branch then_branch", "", "The condition must be constant.",
                 1, 1, branch),
    NNK_OPERATOR("Loop", 1, "integer", "body", "concat",
                 "Unrolled: the count and the condition must be constant.", 0, NNK_VARIADIC, loop,
                 .flags = NNK_TAKES_SEQUENCES),
    NNK_OPERATOR("Scan", 9, "any",
                 "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                 "scan_output_directions",
                 "slice concat", "Unrolled.", 0, NNK_VARIADIC, scan, .flags = NNK_TAKES_SEQUENCES),
    {{0}},
};
