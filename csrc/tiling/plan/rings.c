#include "tiling/plan/rings.h"

enum { NPU_ALIGNMENT = 8, PAGE_BYTES = 4096 };

typedef struct {
  int64_t most[NNK_AXES];  // of the box that a tile needs
  int64_t live_rows, fresh_rows;
  bool carries;      // some row outlives the step that wrote it
  nnk_span written;  // in the step in hand
} usage;

static void note_tile(const nnk_walk *walk, usage *rings, int axis) {
  const nnk_group *group = walk->group;
  for (int i = 0; i < group->buffer_count; i++) {
    int64_t length = nnk_length(*nnk_box_axis(&walk->rings[i].needed, axis));
    rings[i].most[axis] = nnk_max(rings[i].most[axis], length);
  }
  for (int s = 0; s < group->stage_count && axis != NNK_Y; s++) {
    int64_t *largest = &group->stages[s].largest[axis - NNK_Y];
    *largest = nnk_max(*largest, nnk_length(*nnk_box_axis(&walk->stages[s].box, axis)));
  }
}

static int64_t first_row_read(const nnk_walk *walk, const nnk_stage *stage, int operand,
                              int64_t row) {
  nnk_span read = nnk_stage_reads(walk->group, stage, operand, NNK_Y, (nnk_span){row, row + 1});
  return nnk_max(read.begin, walk->rings[stage->operands[operand].buffer].needed.y.begin);
}

static void note_step(const nnk_walk *walk, usage *rings) {
  const nnk_group *group = walk->group;
  for (int s = 0; s < group->stage_count; s++) {
    nnk_stage *stage = &group->stages[s];
    nnk_span rows = walk->stages[s].rows, all = walk->stages[s].box.y;
    if (!nnk_length(all)) continue;
    usage *out = &rings[stage->out.buffer];
    stage->largest[0] = nnk_max(stage->largest[0], nnk_length(rows));
    out->written = rows;
    out->fresh_rows = nnk_max(out->fresh_rows, nnk_length(rows));
    for (int i = 0; i < stage->operand_count && rows.begin < all.end; i++) {
      usage *in = &rings[stage->operands[i].buffer];
      if (nnk_box_is_empty(&walk->rings[stage->operands[i].buffer].needed)) continue;
      in->live_rows =
          nnk_max(in->live_rows, in->written.end - first_row_read(walk, stage, i, rows.begin));
      in->carries |=
          rows.end < all.end && first_row_read(walk, stage, i, rows.end) < in->written.end;
    }
  }
}

// The axes are independent, so each is walked with the other two whole.
static void measure(nnk_walk *walk, usage *rings) {
  const nnk_tiling *t = &walk->group->tiling;
  const int64_t lengths[NNK_AXES] = {0, t->band, t->strip, t->chunk};
  for (int axis = NNK_Y; axis < NNK_AXES; axis++) {
    for (int64_t at = 0; at < t->extent[axis]; at += lengths[axis]) {
      nnk_box tile = {{0, t->extent[NNK_Y]}, {0, t->extent[NNK_X]}, {0, t->extent[NNK_C]}};
      *nnk_box_axis(&tile, axis) = (nnk_span){at, nnk_min(at + lengths[axis], t->extent[axis])};
      nnk_walk_tile(walk, 0, tile);
      note_tile(walk, rings, axis);
      for (int64_t step = -t->warm_up; axis == NNK_Y && step < nnk_walk_step_count(walk); step++) {
        nnk_walk_step(walk, step);
        note_step(walk, rings);
      }
    }
  }
}

static nnk_block_plan size_ring(nnk_group *group, const nnk_profiler *profiler,
                                const nnk_choice *choice, int index, usage used) {
  nnk_buffer *ring = &group->buffers[index];
  const nnk_ring_profile *profile = &profiler->rings[index];
  nnk_ring_plan plan = nnk_plan_ring(profiler, choice, index);
  if (profile->sums) {
    int64_t chunks = nnk_ceil_div(group->tiling.extent[NNK_C], group->tiling.chunk);
    used =
        (usage){{0, ring->shape[NNK_Y], 1, chunks > 1 ? group->tiling.chunk : ring->shape[NNK_C]}};
  }
  ring->slots = nnk_max(plan.kept ? used.most[NNK_Y] : nnk_max(used.live_rows, used.fresh_rows), 1);
  if (plan.doubled) ring->slots += used.fresh_rows;
  ring->row_bytes = nnk_max(used.most[NNK_X] * used.most[NNK_C], 1) * nnk_element_bytes(ring);
  // Rows a whole number of pages apart would fight for the same cache sets.
  if (!profiler->target->has.is_npu && ring->row_bytes % PAGE_BYTES == 0)
    ring->row_bytes += NNK_ALIGNMENT;
  ring->shared = !plan.kept && !used.carries && !(choice->overlapped && profile->transfers);
  return (nnk_block_plan){.bytes = ring->slots * ring->row_bytes,
                          .first = ring->shared ? profile->first : -1,
                          .last = ring->shared ? profile->last : group->stage_count,
                          .offset = -1,
                          .result = &ring->offset};
}

static int64_t size_and_place(nnk_group *group, const nnk_profiler *profiler,
                              const nnk_choice *choice, const nnk_block_plan *taken, int64_t count,
                              nnk_arena *scratch) {
  nnk_walk walk = {.stages = NNK_NEW(scratch, nnk_stage_state, group->stage_count),
                   .rings = NNK_NEW(scratch, nnk_ring_state, group->buffer_count)};
  usage *rings = NNK_NEW(scratch, usage, group->buffer_count);
  nnk_block_plan *blocks = NNK_NEW(scratch, nnk_block_plan, count + group->buffer_count);
  if (!walk.stages || !walk.rings || !rings || !blocks) return -1;
  for (int64_t i = 0; i < count; i++) blocks[i] = taken[i];
  for (int s = 0; s < group->stage_count; s++)
    for (int i = 0; i < 3; i++) group->stages[s].largest[i] = 1;
  for (int i = 0; i < group->buffer_count; i++)  // so that the walk keeps nothing between tiles
    if (group->buffers[i].memory == NNK_RING)
      group->buffers[i].slots = group->buffers[i].shared = 1;
  nnk_walk_begin(&walk, group);
  measure(&walk, rings);
  for (int i = 0; i < group->buffer_count; i++)
    if (group->buffers[i].memory == NNK_RING && profiler->rings[i].home == i)
      blocks[count++] = size_ring(group, profiler, choice, i, rings[i]);
  int64_t alignment = profiler->target->has.is_npu ? NPU_ALIGNMENT : NNK_ALIGNMENT;
  int64_t top = nnk_pack_blocks(blocks, count, alignment, scratch->allocator);
  for (int i = 0; i < group->buffer_count; i++)
    group->buffers[i] = group->buffers[profiler->rings[i].home];
  return top;
}

nnk_status nnk_size_rings(nnk_group *group, const nnk_profiler *profiler, const nnk_choice *choice,
                          const nnk_block_plan *taken, int64_t taken_count, int64_t *top,
                          nnk_diag *diag) {
  group->tiling = choice->tiling;
  group->tiling.warm_up = nnk_warm_up_steps(profiler, &choice->tiling);
  nnk_arena scratch = nnk_arena_make(profiler->arena->allocator);
  *top = size_and_place(group, profiler, choice, taken, taken_count, &scratch);
  nnk_arena_release(&scratch);
  return *top < 0 ? nnk_out_of_memory(diag) : NNK_OK;
}
