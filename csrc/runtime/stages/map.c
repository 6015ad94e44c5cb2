// An elementwise expression. An operand whose extent is 1 along an axis broadcasts along it.
#include "runtime/epilogue.h"

static bool valid(const nnk_group *group, const nnk_stage *stage) {
  if (!stage->expr || !nnk_expr_valid(stage->expr) ||
      stage->expr->operand_count != stage->operand_count)
    return false;
  for (int i = 0; i < stage->operand_count; i++) {
    const nnk_operand *in = &stage->operands[i];
    if (!nnk_map_takes(nnk_format_of(group, in).dtype)) return false;
    for (int axis = NNK_Y; axis < NNK_AXES; axis++)
      if (nnk_extent_of(group, in, axis) != 1 && !nnk_same_extent(group, in, &stage->out, axis))
        return false;
  }
  return nnk_map_takes(nnk_format_of(group, &stage->out).dtype);
}

static double work(const nnk_group *group, const nnk_stage *stage) {
  (void)group;
  return (double)nnk_max(nnk_expr_cost(stage->expr), 1);
}

static void plan(const nnk_program *program, const nnk_group *group, const nnk_stage *stage) {
  (void)program, (void)group;
  stage->plan->shared_bytes = (int64_t)nnk_map_plan_bytes();
  stage->plan->workspace_bytes = (int64_t)nnk_map_workspace_bytes();
}

static void prepare(const nnk_program *program, const nnk_group *group, const nnk_stage *stage,
                    unsigned char *shared) {
  nnk_format formats[NNK_MAX_OPERANDS] = {0};
  for (int i = 0; i < stage->operand_count; i++)
    formats[i] = nnk_format_of(group, &stage->operands[i]);
  nnk_map_prepare((void *)shared, stage->expr, formats, nnk_format_of(group, &stage->out),
                  program->isa);
  if (stage->parameters && stage->parameters->map.relaxed) nnk_map_relax((void *)shared);
  if (nnk_buffer_is_streamed(nnk_buffer_of(group, &stage->out))) nnk_map_stream((void *)shared);
}

static void broadcast_operands(const nnk_command *command, nnk_tile *operands) {
  nnk_box box = command->box;
  for (int i = 0; i < command->stage->operand_count; i++) {
    nnk_tile *in = &operands[i];
    *in = command->in[i];
    if (nnk_length(in->box.y) != nnk_length(box.y)) {
      in->data += in->first_slot * in->row_stride;
      in->first_slot = in->row_stride = 0;
      in->slots = nnk_length(box.y);
    }
    if (nnk_length(in->box.x) != nnk_length(box.x)) in->pixel_stride = 0;
    if (nnk_length(in->box.c) != nnk_length(box.c)) in->channel_stride = 0;
    in->box = box;
  }
}

bool nnk_command_as_epilogue(const nnk_command *command, int source, nnk_epilogue *epilogue) {
  nnk_tile operands[NNK_MAX_OPERANDS];
  broadcast_operands(command, operands);
  return nnk_map_as_epilogue((const void *)command->shared, source, operands, &command->out,
                             epilogue);
}

static nnk_status run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  nnk_tile operands[NNK_MAX_OPERANDS];
  broadcast_operands(command, operands);
  nnk_map((const void *)command->shared, operands, &command->out, command->workspace);
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_map = {.name = "map",
                                      .engine = NNK_ENGINE_ELEMENTWISE,
                                      .valid = valid,
                                      .work = work,
                                      .plan = plan,
                                      .prepare = prepare,
                                      .run = run};
