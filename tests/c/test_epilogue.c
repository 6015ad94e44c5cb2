// A convolution with an epilogue, against the same convolution and then the map.
#include "kernels/conv.h"
#include "kernels/expr.h"
#include "tiles.h"

enum { OPERANDS = 3, FIRST_STEP = NNK_EXPR_MAX_OPERANDS };

// It starts from operand 0, which a later step may read again.
static nnk_expr random_chain(void) {
  nnk_expr expr = {OPERANDS, 1, {{NNK_X_CONST, .k0 = 0.3F}}};
  uint8_t last = 0;
  for (int64_t left = draw(1, 4); left > 0; left--) {
    int64_t op = ONE_OF(NNK_X_ADD, NNK_X_ADD, NNK_X_MUL, NNK_X_SUB, NNK_X_PRELU, NNK_X_CLAMP,
                        NNK_X_HARD_SWISH, NNK_X_GELU, NNK_X_SIGMOID);
    uint8_t other = (uint8_t)(draw(0, 19) ? ONE_OF(1, 2, FIRST_STEP) : 0);
    if (op == NNK_X_SIGMOID) {
      other = (uint8_t)(FIRST_STEP + expr.step_count);
      expr.steps[expr.step_count++] = (nnk_expr_step){NNK_X_SIGMOID, {last}};
      op = NNK_X_MUL;
    }
    nnk_expr_step step = {(uint8_t)op, {other, other}, -1, 3};
    step.args[nnk_expr_op_operands(step.op) == 2 && draw(0, 3) == 0] = last;
    last = (uint8_t)(FIRST_STEP + expr.step_count);
    expr.steps[expr.step_count++] = step;
  }
  return expr;
}

static nnk_conv_plan random_layer(nnk_isa isa) {
  int64_t side = ONE_OF(1, 1, 1, 2, 3), stride = ONE_OF(1, 1, 2);
  bool real = draw(0, 1);
  nnk_conv_plan plan = {
      .conv = {{{side, side}, {stride, stride}, {1, 1}}, 1, draw(1, 20), 8 * draw(1, 14)},
      .in = random_format(real ? NNK_F32 : NNK_U8),
      .weights = nnk_plain_format(real ? NNK_F32 : NNK_I8),
      .out = nnk_plain_format(NNK_F32),
      .rows = draw(1, 4),
      .columns = ONE_OF(8, 12, 24, draw(8, 70)),
      .isa = isa};
  if (real && draw(0, 2) == 0) {
    side = ONE_OF(3, 5, 7);
    plan.conv = (nnk_conv){{{side, side}, {stride, stride}, {1, 1}}, draw(4, 80), 1, 1};
  }
  plan.conv.low = draw(0, 3) ? -INFINITY : -0.5;
  plan.conv.high = INFINITY;
  nnk_conv_choose(&plan);
  return plan;
}

static void *random_weights(const nnk_conv_plan *plan) {
  const nnk_conv *conv = &plan->conv;
  int64_t terms = conv->group_inputs * conv->window.kernel[0] * conv->window.kernel[1];
  nnk_box pixel = {{0, 1}, {0, 1}, {0, conv->groups * conv->group_outputs}};
  owned_tile weights = random_tile((nnk_box){{0, 1}, {0, terms}, pixel.c}, plan->weights, 0);
  owned_tile scale = random_tile(pixel, plan->out, 0);
  FOR_BOX(pixel) { *(float *)nnk_tile_at(&scale.tile, y, x, c) = 1e-4F + draw_real(5e-5F); }
  void *packed = memset(allocate((size_t)plan->packed_bytes), 0, (size_t)plan->packed_bytes);
  nnk_conv_pack(plan, &weights.tile, NULL, plan->in.dtype == NNK_F32 ? NULL : &scale.tile, packed);
  release_tile(&weights);
  release_tile(&scale);
  return packed;
}

static nnk_span inputs_for(const nnk_window *window, nnk_span out) {
  return (nnk_span){out.begin * window->stride[0],
                    (out.end - 1) * window->stride[0] + window->kernel[0]};
}

// Returns whether the epilogue was taken.
static bool check_epilogue(int trial, nnk_isa isa, void *map, void *map_workspace) {
  nnk_conv_plan plan = random_layer(isa);
  const nnk_window *window = &plan.conv.window;
  void *packed = random_weights(&plan), *workspace = allocate((size_t)plan.workspace_bytes);
  nnk_box box = {random_span(plan.rows),
                 random_span(plan.columns),
                 {0, plan.conv.groups * plan.conv.group_outputs}};
  if (box.c.end > 64 && draw(0, 1)) box.c.begin = 64;
  nnk_box read = {inputs_for(window, box.y),
                  inputs_for(window, box.x),
                  {0, plan.conv.groups * plan.conv.group_inputs}};
  owned_tile in = random_tile(read, plan.in, 0), owned[OPERANDS];
  nnk_format formats[OPERANDS], format = random_format(ONE_OF(NNK_F32, NNK_U8));
  nnk_tile operands[OPERANDS];
  for (int i = 0; i < OPERANDS; i++) {
    formats[i] = i ? random_format(ONE_OF(NNK_F32, NNK_F32, NNK_U8, NNK_U8, NNK_I16)) : plan.out;
    int broadcast = (int)(plan.conv.groups > 1 ? ONE_OF(0, 3, 3, 7) : draw(0, 1) * draw(0, 7));
    owned[i] = random_tile(box, formats[i], i ? broadcast : 0);
    operands[i] = owned[i].tile;
  }
  owned_tile want = random_tile(box, format, 0), got = random_tile(box, format, 0);
  nnk_expr expr = random_chain();
  nnk_map_prepare(map, &expr, formats, format, isa);
  if (draw(0, 3)) nnk_map_relax(map);

  nnk_epilogue epilogue;
  bool taken = nnk_map_as_epilogue(map, 0, operands, &got.tile, &epilogue) &&
               nnk_conv_run_into(&plan, packed, &in.tile, &epilogue, workspace);
  nnk_conv_run(&plan, packed, &in.tile, &operands[0], workspace);
  nnk_map(map, operands, &want.tile, map_workspace);
  FOR_BOX(box) {
    REQUIRE(!taken || same_real(stored_at(&got.tile, y, x, c), stored_at(&want.tile, y, x, c)),
            "trial %d on %s: %g, not %g", trial, nnk_isa_name(isa), stored_at(&got.tile, y, x, c),
            stored_at(&want.tile, y, x, c));
  }
  restore_tile(&got);
  owned_tile *all[] = {&in, &want, &got, &owned[0], &owned[1], &owned[2]};
  for (size_t i = 0; i < NNK_COUNT(all); i++) release_tile(all[i]);
  free(packed);
  free(workspace);
  return taken;
}

int main(void) {
  enum { TRIALS = 800 };
  void *map = allocate(nnk_map_plan_bytes()), *workspace = allocate(nnk_map_workspace_bytes());
  FOR_EACH_ISA(isa) {
    int taken = 0;
    for (int trial = 0; trial < TRIALS; trial++)
      taken += check_epilogue(trial, isa, map, workspace);
    REQUIRE(isa == NNK_ISA_SCALAR || isa == NNK_ISA_RVV || taken > TRIALS / 20,
            "only %d epilogues were taken on %s", taken, nnk_isa_name(isa));
  }
  free(map);
  free(workspace);
  return 0;
}
