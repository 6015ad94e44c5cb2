// Making a graph compute each tensor times its gains, with the same outputs as before.
#include <math.h>

#include "quant/quantizer.h"

enum { VALUES = NNK_EXPR_MAX_OPERANDS + NNK_EXPR_MAX_STEPS };

// How a value in an expression follows a positive gain on one operand.
typedef enum response { UNCHANGED, SCALED, ZERO, OTHER } response;

static bool is_scale_free(double bound) { return bound == 0 || isinf(bound); }

static response respond(const nnk_expr_step *step, const response *of) {
  response a = of[step->args[0]], b = of[step->args[1]];
  bool unchanged = true;
  for (int i = 0; i < nnk_expr_op_operands(step->op); i++) {
    unchanged &= of[step->args[i]] == UNCHANGED || of[step->args[i]] == ZERO;
  }
  if (step->op == NNK_X_CONST && step->k0 == 0) return ZERO;
  if (unchanged) return UNCHANGED;
  bool scaled = false;
  switch (step->op) {
    case NNK_X_ADD:
    case NNK_X_SUB:
    case NNK_X_MIN:
    case NNK_X_MAX:
      scaled = (a == SCALED || a == ZERO) && (b == SCALED || b == ZERO);
      break;
    case NNK_X_MUL:
      scaled = (a == SCALED && b == UNCHANGED) || (a == UNCHANGED && b == SCALED);
      break;
    case NNK_X_DIV:
    case NNK_X_PRELU:
      scaled = a == SCALED && b == UNCHANGED;
      break;
    case NNK_X_CLAMP:
      scaled = a == SCALED && is_scale_free(step->k0) && is_scale_free(step->k1);
      break;
    default:
      scaled = a == SCALED && (step->op == NNK_X_NEG || step->op == NNK_X_ABS);
  }
  return scaled ? SCALED : OTHER;
}

// Whether a gain on this operand comes out as the same gain on the result.
static bool passes_gain(const nnk_expr *expr, int operand) {
  response of[VALUES] = {UNCHANGED};
  of[operand] = SCALED;
  int last = 0;
  for (int s = 0; s < expr->step_count; s++) {
    last = NNK_EXPR_MAX_OPERANDS + s;
    of[last] = respond(&expr->steps[s], of);
  }
  return of[last] == SCALED;
}

static bool layer_takes_gains(const nnk_node *node) {
  if (!nnk_has_float_weights(node)) return false;
  nnk_bounds bounds = nnk_layer_bounds(node);
  return is_scale_free(bounds.low) && is_scale_free(bounds.high) && !nnk_shares_weights(node) &&
         !nnk_weight_layout_of(node).batched;
}

// The layer whose weights can carry the gains of its epilogue `map`, or NULL.
static nnk_node *carrier_of(const nnk_quantizer *q, const nnk_node *map) {
  for (int i = 0; i < map->input_count; i++) {
    nnk_node *x = map->inputs[i];
    const nnk_notes *notes = nnk_notes_of(q, x);
    if (x->uses == 1 && !notes->rounded && layer_takes_gains(x) &&
        nnk_shape_equal(&x->shape, &map->shape) && notes->axis == nnk_notes_of(q, map)->axis &&
        passes_gain(map->expr, i)) {
      return x;
    }
  }
  return NULL;
}

int nnk_spare_multiplies(const nnk_node *node) {
  if (!nnk_is(node, map) || node->keep_float) return 0;
  return (int)nnk_min(NNK_EXPR_MAX_OPERANDS - node->input_count,
                      NNK_EXPR_MAX_STEPS - node->expr->step_count);
}

bool nnk_can_scale_result(const nnk_quantizer *q, const nnk_node *node, bool *costs_a_step) {
  if (!nnk_is(node, map)) return layer_takes_gains(node);
  *costs_a_step = !carrier_of(q, node);
  return nnk_spare_multiplies(node) > 0;
}

static nnk_node *gain_constant(nnk_builder *b, const nnk_node *of, bool inverse) {
  nnk_shape shape = of->shape;
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = i == of->gain_axis ? shape.dims[i] : 1;
  void *room = NULL;
  nnk_node *constant = nnk_constant(b, NNK_F32, &shape, NULL, &room);
  for (int64_t c = 0; constant && c < shape.dims[of->gain_axis]; c++) {
    ((float *)room)[c] = inverse ? 1 / of->gains[c] : of->gains[c];
  }
  return constant;
}

// Appends `value` times a new operand, and returns the product's number.
static uint8_t multiply(nnk_expr *expr, nnk_node **operands, uint8_t value, nnk_node *factor) {
  operands[expr->operand_count] = factor;
  expr->steps[expr->step_count] = (nnk_expr_step){NNK_X_MUL, {value, (uint8_t)expr->operand_count}};
  expr->operand_count++;
  return (uint8_t)(NNK_EXPR_MAX_OPERANDS + expr->step_count++);
}

static nnk_status rescale_map(nnk_quantizer *q, nnk_node *map) {
  nnk_node *carrier = map->gains ? carrier_of(q, map) : NULL;
  nnk_builder b = {.graph = q->graph, .before = map, .origin = map->origin, .diag = q->diag};
  nnk_expr expr = {.operand_count = map->input_count};
  nnk_node *operands[NNK_EXPR_MAX_OPERANDS] = {0};
  uint8_t renumbered[VALUES] = {0};
  for (int i = 0; i < map->input_count; i++) {
    operands[i] = map->inputs[i];
    renumbered[i] = (uint8_t)i;
    if (!operands[i]->gains) continue;
    renumbered[i] = multiply(&expr, operands, (uint8_t)i, gain_constant(&b, operands[i], true));
  }
  uint8_t result = renumbered[0];
  for (int s = 0; s < map->expr->step_count; s++) {
    nnk_expr_step step = map->expr->steps[s];
    for (int i = 0; i < nnk_expr_op_operands(step.op); i++) step.args[i] = renumbered[step.args[i]];
    expr.steps[expr.step_count] = step;
    result = (uint8_t)(NNK_EXPR_MAX_OPERANDS + expr.step_count++);
    renumbered[NNK_EXPR_MAX_OPERANDS + s] = result;
  }
  if (carrier) {
    carrier->gains = map->gains;
    carrier->gain_axis = map->gain_axis;
  } else if (map->gains) {
    multiply(&expr, operands, result, gain_constant(&b, map, false));
  }
  if (b.status != NNK_OK || expr.operand_count == map->input_count) return b.status;
  nnk_node **inputs = nnk_arena_copy(&q->graph->arena, (void *)operands, sizeof operands);
  map->expr = nnk_arena_copy(&q->graph->arena, &expr, sizeof expr);
  if (!inputs || !map->expr) return nnk_out_of_memory(q->diag);
  map->inputs = inputs;
  map->input_count = expr.operand_count;
  return NNK_OK;
}

// Gives a constant a copy of its values that may be changed, or returns NULL.
static float *writable(nnk_quantizer *q, nnk_node *constant) {
  float *values = nnk_arena_copy(&q->graph->arena, constant->data, nnk_node_bytes(constant));
  constant->data = values;
  constant->name = NULL;  // it is no longer the model's tensor
  return values;
}

static nnk_status rescale_layer(nnk_quantizer *q, nnk_node *layer) {
  const float *in = layer->inputs[0]->gains, *out = layer->gains;
  if (!in && !out) return NNK_OK;
  nnk_weight_layout layout = nnk_weight_layout_of(layer);
  float *weights = writable(q, layer->inputs[1]);
  if (!weights) return nnk_out_of_memory(q->diag);
  for (int64_t o = 0; o < layout.outputs; o++) {
    int64_t first = nnk_first_input(&layout, o);
    for (int64_t c = 0; c < layout.inputs; c++) {
      float factor = (out ? out[o] : 1) / (in ? in[first + c] : 1);
      float *taps = weights + o * layout.output_stride + c * layout.taps * layout.column_stride;
      for (int64_t t = 0; t < layout.taps; t++) taps[t] *= factor;
    }
  }
  if (!out || layer->input_count < 3) return NNK_OK;
  float *bias = writable(q, layer->inputs[2]);
  if (!bias) return nnk_out_of_memory(q->diag);
  for (int64_t o = 0; o < layout.outputs; o++) bias[o] *= out[o];
  return NNK_OK;
}

// Maps go first, as they may hand their gains to layers.
nnk_status nnk_apply_gains(nnk_quantizer *q) {
  NNK_FOR_NODES(node, q->graph) {
    if (nnk_is(node, map)) NNK_TRY(rescale_map(q, node));
  }
  NNK_FOR_NODES(node, q->graph) {
    if (nnk_is_layer(node)) NNK_TRY(rescale_layer(q, node));
  }
  nnk_graph_sweep(q->graph);
  return NNK_OK;
}
