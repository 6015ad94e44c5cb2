#include "runtime/record.h"

typedef struct {
  nnk_tape *tape;
  double work;
} recorder;

static bool is_one_pixel(const nnk_box *box) {
  return nnk_length(box->y) == 1 && nnk_length(box->x) == 1;
}

// The executor has no bindings here, so the model's inputs and outputs, which move between runs,
// have no address. Nor has a view that only a strided copy can read.
static bool has_addresses(const nnk_command *command, int operands) {
  for (int i = 0; i < operands; i++)
    if (!command->in[i].data || !is_one_pixel(&command->in[i].box)) return false;
  return command->out.data && is_one_pixel(&command->out.box);
}

static nnk_status record(void *user, const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  recorder *r = user;
  const nnk_stage *stage = command->stage;
  const nnk_conv_plan *conv = &stage->plan->conv;
  r->work += (double)nnk_length(command->box.c) * stage->plan->work;
  if (stage->kind == &nnk_stage_conv && !conv->repacked && has_addresses(command, 1)) {
    nnk_tape_conv(r->tape, conv, command->shared, command->in, &command->out);
    return NNK_OK;
  }
  if (stage->kind == &nnk_stage_copy && has_addresses(command, 1)) {
    nnk_tape_copy(r->tape, command->in, &command->out);
    return NNK_OK;
  }
  bool taken = stage->kind == &nnk_stage_map && has_addresses(command, stage->operand_count) &&
               nnk_tape_map(r->tape, (const void *)command->shared, command->in, &command->out);
  return taken ? NNK_OK : NNK_CANCELLED;
}

const nnk_recorded_group *nnk_record_groups(nnk_executor executor, nnk_tape *tape) {
  const nnk_program *program = executor.program;
  nnk_recorded_group *groups = NNK_NEW(tape->arena, nnk_recorded_group, program->groups.count);
  executor.memories.inputs = executor.memories.outputs = NULL;
  executor.takes_epilogues = false;
  executor.intercept = record;
  for (int64_t g = 0; groups && g < program->groups.count && !tape->out_of_memory; g++) {
    const nnk_tiling *tiling = &program->groups.items[g].tiling;
    if (tiling->extent[NNK_Y] > 1 || tiling->extent[NNK_X] > 1 || nnk_job_count(tiling) != 1)
      continue;
    recorder r = {tape};
    executor.user = &r;
    int64_t first = tape->calls.count;
    nnk_enter_group(&executor, &program->groups.items[g]);
    if (nnk_execute_job(&executor, 0, 1, NULL) == NNK_OK)
      groups[g] = (nnk_recorded_group){{first, tape->calls.count}, r.work};
    else
      tape->calls.count = first;
  }
  return tape->out_of_memory ? NULL : groups;
}
