// Quantized integers in a file, as reals on a grid in the graph. The integers are built too, for
// whatever reads them as such, and swept away when nothing does.
#include <math.h>

#include "onnx/ops/call.h"

// What to add to an integer of this type to get nnkit's stored one.
static int32_t storage_offset(nnk_dtype dtype) {
  if (dtype == NNK_I8) return 128;
  return dtype == NNK_U16 ? -32768 : 0;
}

nnk_format nnk_grid_for(nnk_dtype dtype, double scale, int64_t zero_point) {
  bool narrow = dtype == NNK_U8 || dtype == NNK_I8, wide = dtype == NNK_U16 || dtype == NNK_I16;
  if ((!narrow && !wide) || !(scale > 0) || !isnormal((float)scale)) return (nnk_format){0};
  return (nnk_format){narrow ? NNK_U8 : NNK_I16, (int32_t)zero_point + storage_offset(dtype),
                      (float)scale};
}

static nnk_expr codes_expression(nnk_format grid, nnk_dtype dtype) {
  enum { FIRST = NNK_EXPR_MAX_OPERANDS };
  return (nnk_expr){.operand_count = 1,
                    .step_count = 5,
                    .steps = {{NNK_X_CONST, {0}, grid.scale},
                              {NNK_X_DIV, {0, FIRST}},
                              {NNK_X_ROUND, {FIRST + 1}},
                              {NNK_X_CONST, {0}, (float)(grid.zero_point - storage_offset(dtype))},
                              {NNK_X_ADD, {FIRST + 2, FIRST + 3}}}};
}

nnk_node *nnk_to_codes(nnk_builder *b, nnk_node *x, nnk_format grid, nnk_dtype dtype) {
  if (x && !nnk_same_format(nnk_grid_of(x), grid)) x = nnk_round_to(b, x, grid);
  nnk_expr expr = codes_expression(grid, dtype);
  return nnk_cast(b, nnk_expression(b, &expr, &x, NNK_F32), dtype);
}

static bool same_step(const nnk_expr_step *a, const nnk_expr_step *b) {
  return a->op == b->op && a->args[0] == b->args[0] && a->args[1] == b->args[1] && a->k0 == b->k0;
}

nnk_node *nnk_behind_codes(const nnk_node *codes) {
  if (!codes || !nnk_is(codes, cast) || !nnk_is(codes->inputs[0], map)) return NULL;
  const nnk_node *map = codes->inputs[0];
  if (map->input_count != 1) return NULL;
  nnk_format grid = nnk_grid_of(map->inputs[0]);
  nnk_expr expected = codes_expression(grid, codes->dtype);
  if (!grid.dtype || grid.dtype != nnk_grid_for(codes->dtype, 1, 0).dtype ||
      map->expr->step_count != expected.step_count)
    return NULL;
  for (int i = 0; i < expected.step_count; i++)
    if (!same_step(&map->expr->steps[i], &expected.steps[i])) return NULL;
  return map->inputs[0];
}
