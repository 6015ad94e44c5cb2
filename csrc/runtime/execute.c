#include "runtime/execute.h"

#include <string.h>

#include "runtime/ports/frames.h"

static nnk_status check_binding(const nnk_program *program, nnk_memory memory, int64_t index,
                                const nnk_binding *binding, nnk_diag *diag) {
  const char *role = memory == NNK_INPUT ? "input" : "output";
  const nnk_tensor_info *port =
      &(memory == NNK_INPUT ? program->inputs.items : program->outputs.items)[index];
  if (binding->row_stride && nnk_check_strided_binding(program, memory, index, binding, diag))
    return nnk_fail_named(diag, port->name, NNK_BAD_INPUT, "%s '%s': %s", role, port->name,
                          diag ? diag->message : "");
  if (binding->row_stride == NNK_BOUND_BY_PLANES) return NNK_OK;
  if (binding->bytes < port->bytes || (port->bytes && !binding->data))
    return nnk_fail_named(diag, port->name, NNK_BAD_INPUT, "%s '%s' needs %zu bytes, but has %zu",
                          role, port->name, port->bytes, binding->data ? binding->bytes : 0);
  if ((uintptr_t)binding->data % nnk_dtype_size(port->dtype))
    return nnk_fail_named(diag, port->name, NNK_BAD_INPUT,
                          "%s '%s' is not aligned to its %zu-byte elements", role, port->name,
                          nnk_dtype_size(port->dtype));
  return NNK_OK;
}

nnk_status nnk_check_bindings(const nnk_program *program, const nnk_binding *inputs,
                              const nnk_binding *outputs, nnk_diag *diag) {
  if (program->refusal) return nnk_fail(diag, NNK_BAD_INPUT, "%s", program->refusal);
  if ((program->inputs.count && !inputs) || (program->outputs.count && !outputs))
    return nnk_fail(diag, NNK_BAD_INPUT, "the program needs %lld input and %lld output bindings",
                    (long long)program->inputs.count, (long long)program->outputs.count);
  for (int64_t i = 0; i < program->inputs.count; i++)
    NNK_TRY(check_binding(program, NNK_INPUT, i, &inputs[i], diag));
  for (int64_t i = 0; i < program->outputs.count; i++)
    NNK_TRY(check_binding(program, NNK_OUTPUT, i, &outputs[i], diag));
  return NNK_OK;
}

void nnk_enter_group(nnk_executor *executor, const nnk_group *group) {
  nnk_walk_begin(&executor->walk, group);
  for (int s = 0; s < group->stage_count && executor->memories.own; s++) {
    const nnk_stage_plan *plan = group->stages[s].plan;
    if (plan->private_bytes)
      memset(executor->memories.own + plan->private_offset, 0, NNK_ALIGNMENT);
  }
}

static unsigned char *memory_of(const nnk_executor *executor, const nnk_buffer *buffer) {
  const nnk_memories *memories = &executor->memories;
  switch ((nnk_memory)buffer->memory) {
    case NNK_RING_BUFFER:
      return memories->ring_buffers;
    case NNK_RESIDENT:
      return memories->residents;
    case NNK_SPILLED:
      return memories->spilled;
    case NNK_INPUT:
      return memories->inputs ? memories->inputs[buffer->port].data : NULL;
    case NNK_OUTPUT:
      return memories->outputs ? memories->outputs[buffer->port].data : NULL;
    default:
      return buffer->in_gap ? NULL : executor->program->constants;
  }
}

static const nnk_binding *frame_binding(const nnk_memories *memories, const nnk_buffer *frame) {
  const nnk_binding *ports = NULL;
  if (frame && frame->memory == NNK_INPUT) ports = memories->inputs;
  if (frame && frame->memory == NNK_OUTPUT) ports = memories->outputs;
  return ports ? &ports[frame->port] : NULL;
}

// Returns false if the ring buffer has no room for the box, which only a damaged program can cause.
static bool ring_buffer_tile(const nnk_buffer *buffer, const nnk_ring_buffer_state *ring,
                             unsigned char *memory, nnk_box box, nnk_tile *tile) {
  int64_t size = nnk_element_bytes(buffer), pixel = nnk_length(ring->held.c) * size;
  *tile = (nnk_tile){.box = box,
                     .slots = buffer->slots,
                     .row_stride = buffer->row_bytes,
                     .pixel_stride = pixel,
                     .channel_stride = size,
                     .format = nnk_buffer_format(buffer)};
  int64_t offset = buffer->offset;
  if (!nnk_box_is_empty(&box)) {
    if (!nnk_box_contains(&ring->held, &box) || nnk_length(box.y) > buffer->slots ||
        nnk_length(ring->held.x) * pixel > buffer->row_bytes)
      return false;
    tile->first_slot = (ring->phase + box.y.begin - ring->held.y.begin) % buffer->slots;
    offset +=
        (box.x.begin - ring->held.x.begin) * pixel + (box.c.begin - ring->held.c.begin) * size;
  }
  tile->data = memory ? memory + offset : NULL;
  return true;
}

// Inlined, since a box that is passed through memory stalls the loads that follow its stores.
static inline __attribute__((always_inline)) bool locate(const nnk_executor *executor,
                                                         const nnk_operand *operand, nnk_box box,
                                                         nnk_tile *tile, unsigned char **memory) {
  const nnk_walk *walk = &executor->walk;
  const nnk_buffer *buffer = nnk_buffer_of(walk->group, operand);
  nnk_box placed = {box.y, box.x, nnk_shift(box.c, operand->first_channel)};
  *memory = memory_of(executor, buffer);
  bool found = true;
  if (buffer->memory == NNK_RING_BUFFER)
    found = ring_buffer_tile(buffer, &walk->ring_buffers[operand->buffer], *memory, placed, tile);
  else if (nnk_buffer_is_plain(buffer))
    *tile = nnk_buffer_tile(buffer, *memory, walk->batch, placed);
  else
    *tile = (nnk_tile){.format = nnk_buffer_format(buffer)};
  tile->box = box;
  return found;
}

static inline __attribute__((always_inline)) nnk_status make_command(nnk_executor *executor,
                                                                     int index, nnk_box box,
                                                                     nnk_command *command,
                                                                     nnk_diag *diag) {
  const nnk_group *group = executor->walk.group;
  const nnk_stage *stage = &group->stages[index];
  const nnk_memories *memories = &executor->memories;
  nnk_stage_state *state = &executor->walk.stages[index];
  command->program = executor->program;
  command->group = group;
  command->stage = stage;
  command->batch = executor->walk.batch;
  command->box = box;
  command->opens_job = !state->opened;
  command->shared = memories->shared ? memories->shared + stage->plan->shared_offset : NULL;
  command->own = memories->own ? memories->own + stage->plan->private_offset : NULL;
  command->workspace = memories->workspace;
  command->saw_not_finite = &executor->saw_not_finite;
  state->opened = true;

  nnk_box written = box;
  if (stage->kind->over_operand) {
    const int64_t *shape = nnk_buffer_of(group, &stage->out)->shape;
    written = (nnk_box){{0, shape[NNK_Y]}, {0, shape[NNK_X]}, box.c};
  }
  bool fits = locate(executor, &stage->out, written, &command->out, &command->out_memory);
  for (int i = 0; i < stage->operand_count; i++) {
    nnk_box read = nnk_box_is_empty(&box) ? box : nnk_operand_box(group, stage, i, box);
    fits &= locate(executor, &stage->operands[i], read, &command->in[i], &command->in_memory[i]);
  }
  if (!fits)
    return nnk_fail_in(diag, executor->program, stage->layer, NNK_BAD_PROGRAM,
                       "a %s command reaches out of bounds of its scratchpad buffer",
                       stage->kind->name);
  command->frame = frame_binding(memories, nnk_frame_buffer(group, stage));
  command->epilogue = NULL;
  return NNK_OK;
}

static nnk_status issue(nnk_executor *executor, int index, nnk_box box, bool with_next,
                        nnk_diag *diag) {
  nnk_command command, next;  // not cleared: most of each is operands that the stage does not have
  NNK_TRY(make_command(executor, index, box, &command, diag));
  if (with_next) {
    NNK_TRY(make_command(executor, index + 1, box, &next, diag));
    command.epilogue = &next;
  }
  return executor->intercept ? executor->intercept(executor->user, &command, diag)
                             : command.stage->kind->run(&command, diag);
}

static nnk_box box_in_hand(const nnk_stage_state *state) {
  return (nnk_box){state->rows, state->box.x, state->box.c};
}

static bool takes_next_along(const nnk_walk *walk, int index) {
  if (!walk->group->stages[index].plan->epilogue_operand) return false;
  nnk_box own = box_in_hand(&walk->stages[index]), next = box_in_hand(&walk->stages[index + 1]);
  return nnk_box_contains(&own, &next) && nnk_box_contains(&next, &own);
}

static nnk_status execute_tile(nnk_executor *executor, nnk_diag *diag) {
  nnk_walk *walk = &executor->walk;
  int64_t iterations = nnk_walk_iteration_count(walk);
  for (int64_t iteration = -walk->group->tiling.warm_up; iteration < iterations; iteration++) {
    nnk_walk_iteration(walk, iteration);
    for (int s = 0; s < walk->group->stage_count; s++) {
      nnk_box box = box_in_hand(&walk->stages[s]);
      if (!nnk_length(box.y)) continue;
      bool with_next = executor->takes_epilogues && takes_next_along(walk, s);
      NNK_TRY(issue(executor, s, box, with_next, diag));
      s += with_next;
    }
  }
  return NNK_OK;
}

// Sums stay in their ring buffer for a whole job.
static void hold_sums(nnk_walk *walk, const nnk_stage *stage, const nnk_job *job) {
  nnk_span channels = nnk_owned_span(walk->group, stage, NNK_C, job->channels);
  int64_t rows = nnk_extent_of(walk->group, &stage->out, NNK_Y);
  walk->ring_buffers[stage->out.buffer].held =
      (nnk_box){{0, rows}, {0, 1}, nnk_shift(channels, stage->out.first_channel)};
}

static nnk_status end_job(nnk_executor *executor, const nnk_job *job, nnk_diag *diag) {
  const nnk_group *group = executor->walk.group;
  for (int s = 0; s < group->stage_count; s++) {
    const nnk_stage *stage = &group->stages[s];
    bool unopened = stage->kind->over_operand && !executor->walk.stages[s].opened;
    if (!unopened && !stage->kind->ends_job) continue;
    nnk_box box = {.c = nnk_owned_span(group, stage, NNK_C, job->channels)};
    if (stage->kind->ends_job) {
      box.y.end = nnk_extent_of(group, &stage->out, NNK_Y);
      box.x = (nnk_span){job->column, job->column + 1};
    }
    if (nnk_length(box.c)) NNK_TRY(issue(executor, s, box, false, diag));
  }
  return NNK_OK;
}

nnk_status nnk_execute_job(nnk_executor *executor, int64_t index, int64_t parts, nnk_diag *diag) {
  nnk_walk *walk = &executor->walk;
  const nnk_group *group = walk->group;
  nnk_job job = nnk_job_at(&group->tiling, index / parts);
  walk->batch = job.batch;
  for (int s = 0; s < group->stage_count; s++) {
    walk->stages[s].opened = false;
    if (group->stages[s].kind->over_operand) hold_sums(walk, &group->stages[s], &job);
  }
  for (int64_t tile = job.tiles.begin; tile < job.tiles.end; tile++) {
    nnk_walk_part(walk, job.batch, nnk_tile_box(&group->tiling, &job, tile), index % parts, parts);
    NNK_TRY(execute_tile(executor, diag));
  }
  return end_job(executor, &job, diag);
}
