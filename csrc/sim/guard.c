#include "sim/guard.h"

#include <string.h>

enum { RESIDENT_TAG = 255, RING_BUFFER_TAGS = 251 };

static nnk_status guard_stage(const nnk_program *program, const nnk_group *group,
                              const nnk_stage *stage, nnk_diag *diag) {
  const nnk_target *target = &program->target;
  nnk_demand demand = {0};
  if (stage->kind->demand) stage->kind->demand(group, stage, &demand);
  const nnk_rule *rule = nnk_broken_rule(target, &demand);
  if (rule)
    return nnk_fail_in(diag, program, stage->layer, NNK_BAD_PROGRAM,
                       "the %s engine refuses a command (rule %s): %s",
                       nnk_engine_name(rule->engine), rule->name,
                       nnk_rule_sentence(rule, target, &demand).text);
  for (int i = 0; i <= stage->operand_count; i++) {
    const nnk_buffer *buffer = nnk_buffer_of(group, nnk_stage_tensor(stage, i));
    if (!nnk_on_chip(buffer) && stage->kind->engine != NNK_ENGINE_DMA)
      return nnk_fail_in(diag, program, stage->layer, NNK_BAD_PROGRAM,
                         "the %s engine cannot reach DRAM", nnk_engine_name(stage->kind->engine));
    int64_t end = nnk_buffer_reach(buffer).end;
    if (nnk_on_chip(buffer) && end > target->has.scratchpad_bytes)
      return nnk_fail_in(diag, program, stage->layer, NNK_BAD_PROGRAM,
                         "a buffer ends at byte %lld, out of bounds of the %lld-byte scratchpad",
                         (long long)end, (long long)target->has.scratchpad_bytes);
  }
  return NNK_OK;
}

static bool was_stored(const nnk_guard *guard, nnk_span reach) {
  for (int64_t i = 0; i < guard->stored.count; i++)
    if (guard->stored.items[i].begin <= reach.begin && guard->stored.items[i].end >= reach.end)
      return true;
  return !nnk_length(reach);
}

static bool note_stored(nnk_guard *guard, nnk_arena *arena, nnk_span reach) {
  int64_t kept = 0;
  for (int64_t i = 0; i < guard->stored.count; i++) {
    nnk_span other = guard->stored.items[i];
    if (other.end < reach.begin || other.begin > reach.end)
      guard->stored.items[kept++] = other;
    else
      reach = (nnk_span){nnk_min(reach.begin, other.begin), nnk_max(reach.end, other.end)};
  }
  guard->stored.count = kept;
  return NNK_PUSH(arena, &guard->stored, reach);
}

nnk_status nnk_guard_group(nnk_guard *guard, nnk_arena *arena, const nnk_group *group,
                           nnk_diag *diag) {
  const nnk_program *program = guard->program;
  const nnk_stage *end = group->stages + group->stage_count;
  for (const nnk_stage *stage = group->stages; stage < end; stage++) {
    if (program->target.has.is_npu && !group->tiling.on_host)
      NNK_TRY(guard_stage(program, group, stage, diag));
    for (int i = 0; i < stage->operand_count; i++) {
      const nnk_buffer *buffer = nnk_buffer_of(group, &stage->operands[i]);
      if (buffer->memory == NNK_SPILLED && !was_stored(guard, nnk_buffer_reach(buffer)))
        return nnk_fail_in(diag, program, stage->layer, NNK_BAD_PROGRAM,
                           "a %s command reads DRAM bytes that were never written",
                           stage->kind->name);
    }
    const nnk_buffer *out = nnk_buffer_of(group, &stage->out);
    if (out->memory == NNK_SPILLED && !note_stored(guard, arena, nnk_buffer_reach(out)))
      return nnk_out_of_memory(diag);
  }
  return NNK_OK;
}

// Writes `tag` over a run of the shadow, or returns whether the run is all `tag`.
static bool touch(unsigned char *run, size_t bytes, unsigned char tag, bool writing) {
  if (writing) memset(run, tag, bytes);
  return writing || (run[0] == tag && !memcmp(run, run + 1, bytes - 1));
}

// A view that is not plain may interleave with others, so it is taken element by element.
static bool touch_view(const nnk_guard *guard, const nnk_buffer *buffer, int64_t batch, nnk_box box,
                       bool writing) {
  unsigned char *item = guard->shadow + buffer->offset + nnk_buffer_distance(buffer, NNK_N, batch);
  for (int64_t y = box.y.begin; y < box.y.end; y++) {
    for (int64_t x = box.x.begin; x < box.x.end; x++) {
      unsigned char *pixel =
          item + nnk_buffer_distance(buffer, NNK_Y, y) + nnk_buffer_distance(buffer, NNK_X, x);
      for (int64_t c = box.c.begin; c < box.c.end; c++)
        if (!touch(pixel + nnk_buffer_distance(buffer, NNK_C, c), (size_t)nnk_element_bytes(buffer),
                   RESIDENT_TAG, writing))
          return false;
    }
  }
  return true;
}

static bool touch_tile(const nnk_guard *guard, const nnk_command *command,
                       const nnk_operand *operand, const nnk_tile *tile, bool writing) {
  const nnk_buffer *buffer = nnk_buffer_of(command->group, operand);
  nnk_box box = tile->box;
  if (!nnk_on_chip(buffer) || nnk_box_is_empty(&box)) return true;
  if (!nnk_buffer_is_plain(buffer)) {
    box.c = nnk_shift(box.c, operand->first_channel);
    return touch_view(guard, buffer, command->batch, box, writing);
  }
  int64_t run = nnk_length(box.c) * tile->channel_stride, runs = nnk_length(box.x);
  if (run == tile->pixel_stride) {
    run *= runs;
    runs = 1;
  }
  int64_t group = command->group - guard->program->groups.items;
  for (int64_t y = box.y.begin; y < box.y.end; y++) {
    // A ring buffer's tag tells rows, buffers and groups apart, so an overwritten row shows too.
    int64_t tag = buffer->memory == NNK_RING_BUFFER
                      ? 1 + (y + 97 * operand->buffer + 59 * group) % RING_BUFFER_TAGS
                      : RESIDENT_TAG;
    const unsigned char *row = nnk_tile_at(tile, y, box.x.begin, box.c.begin);
    unsigned char *shadow = guard->shadow + (row - guard->scratchpad);
    for (int64_t i = 0; i < runs; i++)
      if (!touch(shadow + i * tile->pixel_stride, (size_t)run, (unsigned char)tag, writing))
        return false;
  }
  return true;
}

nnk_status nnk_guard_command(nnk_guard *guard, const nnk_command *command, nnk_diag *diag) {
  const nnk_stage *stage = command->stage;
  bool sound = !stage->kind->over_operand || command->opens_job ||
               touch_tile(guard, command, &stage->out, &command->out, false);
  for (int i = 0; i < stage->operand_count && sound; i++)
    sound = touch_tile(guard, command, &stage->operands[i], &command->in[i], false);
  if (!sound)
    return nnk_fail_in(diag, guard->program, stage->layer, NNK_BAD_PROGRAM,
                       "a %s command for row %lld reads scratchpad bytes that were never written, "
                       "or have been overwritten since",
                       stage->kind->name, (long long)command->box.y.begin);
  touch_tile(guard, command, &stage->out, &command->out, true);
  return NNK_OK;
}
