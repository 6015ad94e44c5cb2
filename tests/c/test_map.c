// Random expressions over random layouts and formats, against one element at a time.
#include "kernels/expr.h"
#include "tiles.h"

static nnk_format random_map_format(void) {
  return draw(0, 2) ? random_format(ONE_OF(NNK_F32, NNK_F32, NNK_U8))
                    : random_format(ONE_OF(NNK_I8, NNK_I16, NNK_U16, NNK_BOOL, NNK_F16, NNK_BF16));
}

static nnk_expr random_expr(void) {
  nnk_expr expr = {(int)ONE_OF(0, 1, 1, 2, 2, 3, 8), (int)ONE_OF(0, 1, 2, 3, 5, 9, 33, 64)};
  if (expr.operand_count == 0 && expr.step_count == 0) expr.step_count = 1;
  for (int i = 0; i < expr.step_count; i++) {
    nnk_expr_step *step = &expr.steps[i];
    int64_t values = expr.operand_count + i;
    int64_t op = ONE_OF(NNK_X_CONST, NNK_X_ADD, NNK_X_ADD, NNK_X_SUB, NNK_X_MUL, NNK_X_MUL,
                        NNK_X_CLAMP, NNK_X_SELECT, NNK_X_PRELU, NNK_X_DIV);
    *step =
        (nnk_expr_step){values ? (uint8_t)op : NNK_X_CONST, {255, 255, 255}, draw_real(2) - 1, 3};
    for (int arg = 0; arg < nnk_expr_op_operands(step->op); arg++) {
      int64_t value = draw(0, 2) ? draw(0, values - 1) : values - 1;
      step->args[arg] = (uint8_t)(value < expr.operand_count
                                      ? value
                                      : value - expr.operand_count + NNK_EXPR_MAX_OPERANDS);
    }
  }
  REQUIRE(nnk_expr_valid(&expr), "a valid expression is refused");
  return expr;
}

static float plain_step(const nnk_expr_step *step, const float *values) {
  float a = values[step->args[0]], b = values[step->args[1]];
  switch (step->op) {
    case NNK_X_ADD:
      return a + b;
    case NNK_X_SUB:
      return a - b;
    case NNK_X_MUL:
      return a * b;
    case NNK_X_DIV:
      return a / b;
    case NNK_X_CLAMP:
      return a < step->k0 ? step->k0 : a > step->k1 ? step->k1 : a;
    case NNK_X_SELECT:
      return a != 0 ? b : values[step->args[2]];
    case NNK_X_PRELU:
      return a < 0 ? a * b : a;
    default:
      return step->k0;
  }
}

static float plain_result(const nnk_expr *expr, const nnk_tile *operands, int64_t y, int64_t x,
                          int64_t c) {
  static float values[256];
  for (int i = 0; i < expr->operand_count; i++) values[i] = real_at(&operands[i], y, x, c);
  for (int i = 0; i < expr->step_count; i++)
    values[NNK_EXPR_MAX_OPERANDS + i] = plain_step(&expr->steps[i], values);
  return values[expr->step_count ? NNK_EXPR_MAX_OPERANDS + expr->step_count - 1 : 0];
}

// `broadcasts` has an entry for each operand, or is NULL for random ones.
static void check_map(int trial, nnk_expr expr, nnk_box box, const int *broadcasts, void *plan,
                      void *workspace) {
  owned_tile in[NNK_EXPR_MAX_OPERANDS],
      out = random_tile(box, draw(0, 1) ? nnk_plain_format(NNK_F32) : random_map_format(), 0);
  nnk_tile operands[NNK_EXPR_MAX_OPERANDS];
  nnk_format formats[NNK_EXPR_MAX_OPERANDS];
  for (int i = 0; i < expr.operand_count; i++) {
    formats[i] = random_map_format();
    in[i] =
        random_tile(box, formats[i], broadcasts ? broadcasts[i] : (int)(draw(0, 1) * draw(0, 7)));
    operands[i] = in[i].tile;
  }
  double *want = allocate(out.bytes * sizeof *want), *next = want;
  FOR_BOX(box) { *next++ = to_stored(plain_result(&expr, operands, y, x, c), out.tile.format); }
  FOR_EACH_ISA(isa) {
    nnk_map_prepare(plan, &expr, formats, out.tile.format, isa);
    if (trial % 2) nnk_map_stream(plan);
    nnk_map(plan, operands, &out.tile, workspace);
    next = want;
    FOR_BOX(box) {
      REQUIRE(same_real(stored_at(&out.tile, y, x, c), *next), "trial %d on %s: %g, not %g", trial,
              nnk_isa_name(isa), stored_at(&out.tile, y, x, c), *next);
      next++;
    }
    restore_tile(&out);
  }
  free(want);
  release_tile(&out);
  for (int i = 0; i < expr.operand_count; i++) release_tile(&in[i]);
}

static void check_random_map(int trial, void *plan, void *workspace) {
  int64_t channels = random_channels();
  nnk_box box = {random_span(draw(1, 3)), random_span(draw(1, ONE_OF(8, 8, 2400) / channels + 2)),
                 random_span(channels)};
  check_map(trial, random_expr(), box, NULL, plan, workspace);
}

// Each step takes the result of the one before, and an operand or a constant.
static void check_chain(int trial, void *plan, void *workspace) {
  nnk_expr expr = {(int)draw(1, 3), (int)draw(2, 10), {{NNK_X_CONST, .k0 = 0.3F}}};
  for (int i = 1; i < expr.step_count; i++) {
    int64_t op = ONE_OF(NNK_X_ADD, NNK_X_MUL, NNK_X_SUB, NNK_X_PRELU, NNK_X_CLAMP);
    int side = (op == NNK_X_ADD || op == NNK_X_MUL) && draw(0, 1);
    expr.steps[i] = (nnk_expr_step){(uint8_t)op, {0}, draw_real(2) - 1, 3};
    expr.steps[i].args[side] = i > 1 ? (uint8_t)(NNK_EXPR_MAX_OPERANDS + i - 1) : 0;
    expr.steps[i].args[1 - side] =
        draw(0, 3) ? (uint8_t)draw(0, expr.operand_count - 1) : NNK_EXPR_MAX_OPERANDS;
  }
  nnk_box box = {random_span(draw(1, 2)), random_span(draw(1, 20)),
                 random_span(ONE_OF(1, 9, 16, 24, 32, 61))};
  check_map(trial, expr, box, NULL, plan, workspace);
}

// Bytes of a SiLU or a GELU come from a quicker curve. They must be those of the exact reals, even
// where the grid puts one of those next to the middle between two bytes.
static void check_curve_for_bytes(int trial, void *plan, void *workspace) {
  enum { FIRST = NNK_EXPR_MAX_OPERANDS };
  nnk_expr expr = {2, 2, {{NNK_X_SIGMOID}, {NNK_X_MUL, {0, FIRST}}}};
  if (draw(0, 1)) expr = (nnk_expr){2, 1, {{NNK_X_GELU}}};
  int last = expr.step_count - 1;
  expr.steps[last + 1] = (nnk_expr_step){(uint8_t)ONE_OF(NNK_X_ADD, NNK_X_MUL), {FIRST + last, 1}};
  expr.step_count += (int)draw(0, 1);
  nnk_box box = {{0, 1}, {0, draw(1, 17)}, {0, 16}};
  nnk_format real = nnk_plain_format(NNK_F32), formats[] = {real, real};
  owned_tile in = random_tile(box, real, 0), other = random_tile(box, real, (int)draw(0, 7));
  owned_tile exact = random_tile(box, real, 0), out = random_tile(box, random_format(NNK_U8), 0);
  *(float *)nnk_tile_at(&in.tile, 0, 0, 15) =
      (float[]){1, NAN, INFINITY, -200}[ONE_OF(0, 0, 0, 1, 2, 3)];
  nnk_tile operands[] = {in.tile, other.tile};
  FOR_EACH_ISA(isa) {
    nnk_map_prepare(plan, &expr, formats, real, isa);
    nnk_map(plan, operands, &exact.tile, workspace);
    float middle = fabsf(real_at(&exact.tile, 0, box.x.end - 1, 0));
    out.tile.format =
        (nnk_format){NNK_U8, 128, fmaxf(middle, 1e-9F) / ((float)draw(0, 126) + 0.5F)};
    nnk_map_prepare(plan, &expr, formats, out.tile.format, isa);
    nnk_map(plan, operands, &out.tile, workspace);
    FOR_BOX(box) {
      double want = to_stored(real_at(&exact.tile, y, x, c), out.tile.format);
      REQUIRE(stored_at(&out.tile, y, x, c) == want, "trial %d on %s: %g, not %g", trial,
              nnk_isa_name(isa), stored_at(&out.tile, y, x, c), want);
    }
  }
  owned_tile *all[] = {&in, &other, &exact, &out};
  for (size_t i = 0; i < NNK_COUNT(all); i++) release_tile(all[i]);
}

// A long run times one value, which is an operand or a constant, in either order.
static void check_gate(int trial, void *plan, void *workspace) {
  uint8_t factor = draw(0, 1) ? 1 : NNK_EXPR_MAX_OPERANDS;
  nnk_expr expr = {2, 2, {{NNK_X_CONST, .k0 = 0.3F}, {NNK_X_MUL}}};
  expr.steps[1].args[draw(0, 1)] = factor;
  nnk_box box = {random_span(draw(1, 2)), random_span(draw(8100, 9000)), random_span(1)};
  check_map(trial, expr, box, (int[]){0, 7}, plan, workspace);
}

static void check_malformed_expressions_are_refused(void) {
  const nnk_expr malformed[] = {
      {0, 0},
      {-1, 1},
      {NNK_EXPR_MAX_OPERANDS + 1, 0},
      {1, NNK_EXPR_MAX_STEPS + 1},
      {1, 1, {{NNK_EXPR_OP_COUNT}}},
      {1, 1, {{NNK_X_ADD, {0, 1}}}},
      {1, 1, {{NNK_X_NEG, {NNK_EXPR_MAX_OPERANDS}}}},
  };
  for (size_t i = 0; i < NNK_COUNT(malformed); i++)
    REQUIRE(!nnk_expr_valid(&malformed[i]), "expression %zu is accepted", i);
}

int main(void) {
  void *plan = allocate(nnk_map_plan_bytes()), *workspace = allocate(nnk_map_workspace_bytes());
  for (int trial = 0; trial < 1500; trial++) check_random_map(trial, plan, workspace);
  for (int trial = 0; trial < 120; trial++) check_gate(trial, plan, workspace);
  for (int trial = 0; trial < 1200; trial += 2) check_chain(trial, plan, workspace);
  for (int trial = 0; trial < 3000; trial++) check_curve_for_bytes(trial, plan, workspace);
  check_malformed_expressions_are_refused();
  free(plan);
  free(workspace);
  return 0;
}
