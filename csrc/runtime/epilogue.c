#include "runtime/epilogue.h"

static bool overlap(const nnk_buffer *a, const nnk_buffer *b) {
  nnk_span x = nnk_buffer_reach(a), y = nnk_buffer_reach(b);
  return a->memory == b->memory && x.begin < y.end && y.begin < x.end;
}

static bool is_same(const nnk_operand *a, const nnk_operand *b) {
  return a->buffer == b->buffer && a->first_channel == b->first_channel &&
         a->channels == b->channels;
}

// Whether `written` may take the place of something that a stage reads, other than operand
// `spared`.
static bool overwrites(const nnk_group *group, const nnk_buffer *written, const nnk_stage *stage,
                       int spared) {
  for (int i = 0; i < stage->operand_count; i++) {
    if (i != spared && overlap(written, nnk_buffer_of(group, &stage->operands[i]))) return true;
  }
  return false;
}

static int epilogue_operand(const nnk_group *group, const nnk_stage *conv, const int *uses) {
  const nnk_stage *map = conv + 1;
  if (conv->kind != &nnk_stage_conv || map->kind != &nnk_stage_map || map->layer != conv->layer ||
      !nnk_conv_takes_epilogues(&conv->plan->conv))
    return 0;
  const nnk_operand *sums = &conv->out;
  // Nothing else may see the sums: the map overwrites them, or is their only reader and no
  // later tile counts on their being kept.
  const nnk_buffer *ring = nnk_buffer_of(group, sums);
  bool is_own = ring->memory == NNK_RING_BUFFER && ring->shared && uses[sums->buffer] == 2;
  if (!is_own && !is_same(sums, &map->out)) return 0;
  for (int axis = NNK_Y; axis < NNK_AXES; axis++)
    if (!nnk_same_extent(group, sums, &map->out, axis)) return 0;
  const nnk_buffer *written = nnk_buffer_of(group, &map->out);
  for (int i = 0; i < map->operand_count; i++) {
    if (is_same(&map->operands[i], sums))
      return overwrites(group, written, conv, -1) || overwrites(group, written, map, i) ? 0 : i + 1;
  }
  return 0;
}

bool nnk_find_epilogues(const nnk_group *group, nnk_arena *arena) {
  int *uses = NNK_NEW(arena, int, group->buffer_count);  // as a result or an operand
  if (!uses) return false;
  const nnk_stage *end = group->stages + group->stage_count;
  for (const nnk_stage *stage = group->stages; stage < end; stage++)
    for (int i = 0; i <= stage->operand_count; i++) uses[nnk_stage_tensor(stage, i)->buffer]++;
  for (int s = 0; s + 1 < group->stage_count; s++)
    group->stages[s].plan->epilogue_operand = epilogue_operand(group, &group->stages[s], uses);
  return true;
}
