#include "tiling/plan/ring_buffers.h"

enum { NPU_ALIGNMENT = 8, PAGE_BYTES = 4096 };

typedef struct {
  int64_t most[NNK_AXES];  // of the box that a tile needs
  int64_t live_rows, fresh_rows;
  bool carries;      // some row outlives the iteration that wrote it
  nnk_span written;  // in the iteration in hand
} usage;

static void note_tile(const nnk_walk *walk, usage *ring_buffers, int axis) {
  const nnk_group *group = walk->group;
  for (int i = 0; i < group->buffer_count; i++) {
    int64_t length = nnk_length(*nnk_box_axis(&walk->ring_buffers[i].needed, axis));
    ring_buffers[i].most[axis] = nnk_max(ring_buffers[i].most[axis], length);
  }
  for (int s = 0; s < group->stage_count && axis != NNK_Y; s++) {
    int64_t *largest = &group->stages[s].largest[axis - NNK_Y];
    *largest = nnk_max(*largest, nnk_length(*nnk_box_axis(&walk->stages[s].box, axis)));
  }
}

static int64_t first_row_read(const nnk_walk *walk, const nnk_stage *stage, int operand,
                              int64_t row) {
  nnk_span read = nnk_stage_reads(walk->group, stage, operand, NNK_Y, (nnk_span){row, row + 1});
  return nnk_max(read.begin, walk->ring_buffers[stage->operands[operand].buffer].needed.y.begin);
}

static void note_iteration(const nnk_walk *walk, usage *ring_buffers) {
  const nnk_group *group = walk->group;
  for (int s = 0; s < group->stage_count; s++) {
    nnk_stage *stage = &group->stages[s];
    nnk_span rows = walk->stages[s].rows, all = walk->stages[s].box.y;
    if (!nnk_length(all)) continue;
    usage *out = &ring_buffers[stage->out.buffer];
    stage->largest[0] = nnk_max(stage->largest[0], nnk_length(rows));
    out->written = rows;
    out->fresh_rows = nnk_max(out->fresh_rows, nnk_length(rows));
    for (int i = 0; i < stage->operand_count && rows.begin < all.end; i++) {
      usage *in = &ring_buffers[stage->operands[i].buffer];
      if (nnk_box_is_empty(&walk->ring_buffers[stage->operands[i].buffer].needed)) continue;
      in->live_rows =
          nnk_max(in->live_rows, in->written.end - first_row_read(walk, stage, i, rows.begin));
      in->carries |=
          rows.end < all.end && first_row_read(walk, stage, i, rows.end) < in->written.end;
    }
  }
}

// The axes are independent, so each is walked with the other two whole.
static void measure(nnk_walk *walk, usage *ring_buffers) {
  const nnk_tiling *t = &walk->group->tiling;
  const int64_t lengths[NNK_AXES] = {0, t->tile_height, t->tile_width, t->tile_channels};
  for (int axis = NNK_Y; axis < NNK_AXES; axis++) {
    for (int64_t at = 0; at < t->extent[axis]; at += lengths[axis]) {
      nnk_box tile = {{0, t->extent[NNK_Y]}, {0, t->extent[NNK_X]}, {0, t->extent[NNK_C]}};
      *nnk_box_axis(&tile, axis) = (nnk_span){at, nnk_min(at + lengths[axis], t->extent[axis])};
      nnk_walk_tile(walk, 0, tile);
      note_tile(walk, ring_buffers, axis);
      for (int64_t iteration = -t->warm_up;
           axis == NNK_Y && iteration < nnk_walk_iteration_count(walk); iteration++) {
        nnk_walk_iteration(walk, iteration);
        note_iteration(walk, ring_buffers);
      }
    }
  }
}

static nnk_block_plan size_ring_buffer(nnk_group *group, const nnk_profiler *profiler,
                                       const nnk_choice *choice, int index, usage used) {
  nnk_buffer *ring = &group->buffers[index];
  const nnk_ring_buffer_profile *profile = &profiler->ring_buffers[index];
  nnk_ring_buffer_plan plan = nnk_plan_ring_buffer(profiler, choice, index);
  if (profile->sums) {
    int64_t chunks = nnk_ceil_div(group->tiling.extent[NNK_C], group->tiling.tile_channels);
    used = (usage){
        {0, ring->shape[NNK_Y], 1, chunks > 1 ? group->tiling.tile_channels : ring->shape[NNK_C]}};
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
                   .ring_buffers = NNK_NEW(scratch, nnk_ring_buffer_state, group->buffer_count)};
  usage *ring_buffers = NNK_NEW(scratch, usage, group->buffer_count);
  nnk_block_plan *blocks = NNK_NEW(scratch, nnk_block_plan, count + group->buffer_count);
  if (!walk.stages || !walk.ring_buffers || !ring_buffers || !blocks) return -1;
  for (int64_t i = 0; i < count; i++) blocks[i] = taken[i];
  for (int s = 0; s < group->stage_count; s++)
    for (int i = 0; i < 3; i++) group->stages[s].largest[i] = 1;
  for (int i = 0; i < group->buffer_count; i++)  // so that the walk keeps nothing between tiles
    if (group->buffers[i].memory == NNK_RING_BUFFER)
      group->buffers[i].slots = group->buffers[i].shared = 1;
  nnk_walk_begin(&walk, group);
  measure(&walk, ring_buffers);
  for (int i = 0; i < group->buffer_count; i++)
    if (group->buffers[i].memory == NNK_RING_BUFFER && profiler->ring_buffers[i].home == i)
      blocks[count++] = size_ring_buffer(group, profiler, choice, i, ring_buffers[i]);
  int64_t alignment = profiler->target->has.is_npu ? NPU_ALIGNMENT : NNK_ALIGNMENT;
  int64_t top = nnk_pack_blocks(blocks, count, alignment, scratch->allocator);
  for (int i = 0; i < group->buffer_count; i++)
    group->buffers[i] = group->buffers[profiler->ring_buffers[i].home];
  return top;
}

nnk_status nnk_size_ring_buffers(nnk_group *group, const nnk_profiler *profiler,
                                 const nnk_choice *choice, const nnk_block_plan *taken,
                                 int64_t taken_count, int64_t *top, nnk_diag *diag) {
  group->tiling = choice->tiling;
  group->tiling.warm_up = nnk_warm_up_iterations(profiler, &choice->tiling);
  nnk_arena scratch = nnk_arena_make(profiler->arena->allocator);
  *top = size_and_place(group, profiler, choice, taken, taken_count, &scratch);
  nnk_arena_release(&scratch);
  return *top < 0 ? nnk_out_of_memory(diag) : NNK_OK;
}
