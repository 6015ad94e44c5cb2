#include "quant/exact.h"

#include <math.h>

#include "ir/build.h"
#include "quant/layer.h"

static bool is_whole_number(double value) { return value == floor(value); }

static bool holds_whole_numbers(const uint8_t *marks, const nnk_node *x) {
  if (!nnk_is_known(x)) return x->dtype == NNK_BOOL || (marks[x->id] & NNK_WHOLE);
  int64_t count = nnk_is(x, fill) ? 1 : nnk_shape_elements(&x->shape);
  for (int64_t i = 0; i < count; i++) {
    if (!is_whole_number(nnk_real_at(x, i))) return false;
  }
  return true;
}

static bool gives_whole_numbers(const nnk_expr_step *step, const bool *whole) {
  switch (step->op) {
    case NNK_X_FLOOR:
    case NNK_X_CEIL:
    case NNK_X_ROUND:
    case NNK_X_SIGN:
    case NNK_X_EQUAL:
    case NNK_X_LESS:
    case NNK_X_LESS_EQUAL:
      return true;
    case NNK_X_CONST:
      return is_whole_number(step->k0);
    case NNK_X_NEG:
    case NNK_X_ABS:
      return whole[step->args[0]];
    case NNK_X_CLAMP:
      return whole[step->args[0]] && is_whole_number(step->k0) && is_whole_number(step->k1);
    case NNK_X_ADD:
    case NNK_X_SUB:
    case NNK_X_MUL:
    case NNK_X_MIN:
    case NNK_X_MAX:
    case NNK_X_FMOD:
      return whole[step->args[0]] && whole[step->args[1]];
    case NNK_X_SELECT:
      return whole[step->args[1]] && whole[step->args[2]];
    default:
      return false;
  }
}

static bool is_whole_map(const uint8_t *marks, const nnk_node *map) {
  bool whole[NNK_EXPR_MAX_OPERANDS + NNK_EXPR_MAX_STEPS] = {0};
  for (int i = 0; i < map->input_count; i++) whole[i] = holds_whole_numbers(marks, map->inputs[i]);
  int last = 0;
  for (int s = 0; s < map->expr->step_count; s++) {
    last = NNK_EXPR_MAX_OPERANDS + s;
    whole[last] = gives_whole_numbers(&map->expr->steps[s], whole);
  }
  return whole[last];
}

static bool is_whole(const uint8_t *marks, const nnk_node *node) {
  if (node->dtype != NNK_F32 || node->input_count == 0 || node->keep_float) return false;
  if (nnk_is(node, map)) return is_whole_map(marks, node);
  if (nnk_is(node, cast)) {  // integers of 8 or 16 bits are pixels, which may be rounded
    nnk_dtype from = node->inputs[0]->dtype;
    return from == NNK_BOOL || (!nnk_dtype_is_float(from) && nnk_dtype_size(from) > 2);
  }
  bool sums = nnk_is(node, scan) || nnk_is_layer(node) ||
              (nnk_is(node, reduce) && node->attrs.reduce.kind == NNK_REDUCE_SUM);
  bool picks = nnk_is(node, gather) || nnk_is(node, gather_elements);
  if (!sums && !picks && !nnk_moves_values(node)) return false;
  for (int i = 0; i < (picks ? 1 : node->input_count); i++) {
    if (!holds_whole_numbers(marks, node->inputs[i])) return false;
  }
  return true;
}

// A network's own layers end the search. A product by a matrix of a few rows is geometry.
bool nnk_computes_places(const nnk_node *node) {
  enum { MOST_DIMENSIONS = 4 };
  if (nnk_is(node, matmul)) {
    const nnk_shape *x = &node->inputs[0]->shape;
    return x->dims[x->rank - 1] <= MOST_DIMENSIONS;
  }
  return !nnk_is(node, conv) && !nnk_is(node, conv_transpose) && !nnk_is(node, pool) &&
         !nnk_is(node, softmax) && !nnk_is(node, normalize) && !nnk_is(node, top_indices) &&
         !nnk_is(node, reduce) && !node->keep_float;
}

// NonZero and its kin scatter positions by a running count.
bool nnk_counts_values(const nnk_node *node) {
  return nnk_is(node, suppress) ||
         (nnk_is(node, scatter) && node->dtype == NNK_I64 && nnk_is_known(node->inputs[0]));
}

// The largest values themselves move no further than their rounding, whichever of them are chosen.
static bool takes_top_values(const nnk_node *node) {
  return nnk_is(node, gather_elements) && nnk_is(node->inputs[1], top_indices) &&
         node->inputs[1]->inputs[0] == node->inputs[0];
}

// Writing selected values back into a whole tensor, as a masked assignment does, ends a selection.
static bool is_selected(const uint8_t *marks, const nnk_node *node) {
  if (nnk_counts_values(node)) return true;
  if (nnk_is(node, top_indices) && node->attrs.host.parameters[1] > 1) return true;
  bool found = false;
  for (int i = 0; i < (nnk_is(node, scatter) || takes_top_values(node) ? 1 : node->input_count);
       i++)
    found |= marks[node->inputs[i]->id] & NNK_SELECTED;
  return found;
}

uint8_t *nnk_find_exact(const nnk_graph *graph, nnk_arena *arena) {
  uint8_t *marks = NNK_NEW(arena, uint8_t, graph->id_count);
  if (!marks) return NULL;
  NNK_FOR_NODES(node, graph) {
    marks[node->id] = is_whole(marks, node) ? NNK_WHOLE : 0;
    if (is_selected(marks, node)) marks[node->id] |= NNK_SELECTED;
  }
  for (const nnk_node *node = graph->last; node; node = node->previous) {
    if (nnk_is(node, gather) || nnk_is(node, gather_elements) || nnk_is(node, scatter)) {
      marks[node->inputs[1]->id] |= NNK_PLACE;
    }
    for (int i = 1; nnk_is(node, sample) && i < node->input_count; i++)
      marks[node->inputs[i]->id] |= NNK_PLACE;
    // A choice by a threshold is as good as the values compared, and those need only be near.
    bool passes = (marks[node->id] & NNK_PLACE) && nnk_computes_places(node);
    for (int i = 0; passes && i < node->input_count; i++) {
      if (node->inputs[i]->dtype != NNK_BOOL) marks[node->inputs[i]->id] |= NNK_PLACE;
    }
  }
  return marks;
}
