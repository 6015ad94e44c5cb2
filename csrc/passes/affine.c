#include "passes/affine.h"

#include <math.h>

static bool is_line(const nnk_expr *expr, int operand) {
  bool varies[NNK_EXPR_MAX_VALUES] = {0};
  varies[operand] = true;
  for (int i = 0; i < expr->step_count; i++) {
    const nnk_expr_step *step = &expr->steps[i];
    if (step->op == NNK_X_CONST) continue;
    bool a = varies[step->args[0]], b = step->op != NNK_X_NEG && varies[step->args[1]];
    bool linear = step->op == NNK_X_ADD || step->op == NNK_X_SUB || step->op == NNK_X_NEG ||
                  (step->op == NNK_X_MUL && !(a && b)) || (step->op == NNK_X_DIV && !b);
    if (!linear) return false;
    varies[NNK_EXPR_MAX_OPERANDS + i] = a || b;
  }
  return expr->step_count > 0;
}

int nnk_affine_operand(const nnk_node *map) {
  int operand = -1;
  for (int i = 0; i < map->input_count; i++) {
    if (nnk_is_known(map->inputs[i]) && !nnk_has_grid(map->inputs[i])) continue;
    if (operand >= 0) return -1;
    operand = i;
  }
  if (operand < 0 || map->dtype != NNK_F32 || !is_line(map->expr, operand)) return -1;
  return nnk_shape_equal(&map->inputs[operand]->shape, &map->shape) ? operand : -1;
}

static nnk_line apply(const nnk_expr_step *step, const nnk_line *lines) {
  if (step->op == NNK_X_CONST) return (nnk_line){0, step->k0};
  nnk_line a = lines[step->args[0]];
  if (step->op == NNK_X_NEG) return (nnk_line){-a.scale, -a.shift};
  nnk_line b = lines[step->args[1]];
  switch (step->op) {
    case NNK_X_ADD:
      return (nnk_line){a.scale + b.scale, a.shift + b.shift};
    case NNK_X_SUB:
      return (nnk_line){a.scale - b.scale, a.shift - b.shift};
    case NNK_X_MUL:
      return (nnk_line){(a.scale * b.shift) + (a.shift * b.scale), a.shift * b.shift};
    default:
      return (nnk_line){a.scale / b.shift, a.shift / b.shift};
  }
}

nnk_line nnk_line_of(const nnk_node *map, int64_t index) {
  nnk_line lines[NNK_EXPR_MAX_VALUES] = {0};
  for (int i = 0; i < map->input_count; i++) {
    const nnk_node *x = map->inputs[i];
    bool is_list = nnk_is(x, constant) && nnk_shape_elements(&x->shape) > 1;
    lines[i] =
        nnk_is_known(x) ? (nnk_line){0, nnk_real_at(x, is_list ? index : 0)} : (nnk_line){1, 0};
  }
  for (int i = 0; i < map->expr->step_count; i++) {
    lines[NNK_EXPR_MAX_OPERANDS + i] = apply(&map->expr->steps[i], lines);
  }
  return lines[nnk_result_of(map->expr)];
}

bool nnk_is_clamp(const nnk_node *map) {
  const nnk_expr_step *clamp = nnk_step_as(map->expr, nnk_result_of(map->expr), NNK_X_CLAMP);
  return clamp && clamp->args[0] == 0 && map->input_count == 1 && map->dtype == NNK_F32 &&
         !isnan(clamp->k0) && !isnan(clamp->k1);
}

bool nnk_has_free_weights(nnk_node *node) {
  if (!nnk_bounds_of(node) || node->keep_float) return false;
  const nnk_node *w = node->inputs[1];
  return nnk_is_known(w) && !w->weights.bits && !nnk_has_grid(w) &&
         nnk_shape_is_static(&w->shape) && nnk_shape_elements(&w->shape) > 0;
}

nnk_node *nnk_narrow_layer(nnk_rewriter *rw, const nnk_node *layer, nnk_node *x, int64_t first,
                           int64_t count) {
  nnk_builder *b = &rw->build;
  nnk_node *w = layer->inputs[1];
  int axis = nnk_is(layer, matmul) ? w->shape.rank - 1 : 0;
  nnk_node *inputs[3] = {x, nnk_slice_axis(b, w, axis, first, count, 1)};
  if (layer->input_count > 2) inputs[2] = nnk_slice_axis(b, layer->inputs[2], 0, first, count, 1);
  nnk_node narrow = *layer;
  narrow.inputs = inputs;
  if (nnk_is(layer, conv)) narrow.attrs.conv.groups = x->shape.dims[1] / w->shape.dims[1];
  return nnk_rebuild(rw, &narrow);
}
