// Memory planning: places for the tensors between groups, then each group's ring buffers round
// them.
#include <math.h>

#include "sim/tuning.h"
#include "tiling/plan/ring_buffers.h"
#include "tiling/plan/tiler.h"

typedef struct {
  nnk_tiler *tiler;
  nnk_tiled *tiled;
  nnk_block_plan *blocks;  // room for one for each storage
  NNK_LIST(nnk_storage *) residents;
} planner;

// Places the storages of one memory that outlive their first group. `group_of` maps lowered op
// positions.
static nnk_status place_storages(planner *p, nnk_memory memory, const int64_t *group_of,
                                 int64_t *size, nnk_diag *diag) {
  nnk_lowered *lowered = &p->tiler->lowered;
  int64_t count = 0;
  for (int64_t i = 0; i < lowered->storages.count; i++) {
    nnk_storage *storage = lowered->storages.items[i];
    if (storage->memory != memory || storage->first_write > storage->last_read) continue;
    int64_t first = group_of[storage->first_write], last = group_of[storage->last_read];
    if (first == last) continue;
    p->blocks[count++] = (nnk_block_plan){.bytes = nnk_storage_bytes(storage),
                                          .first = first,
                                          .last = last,
                                          .offset = -1,
                                          .result = &storage->offset};
    if (memory == NNK_RESIDENT && !NNK_PUSH(lowered->arena, &p->residents, storage))
      return nnk_out_of_memory(diag);
  }
  *size = nnk_pack_blocks(p->blocks, count, memory == NNK_RESIDENT ? 8 : NNK_ALIGNMENT,
                          lowered->arena->allocator);
  return *size < 0 ? nnk_out_of_memory(diag) : NNK_OK;
}

static nnk_status keep_group(planner *p, const nnk_found *found, nnk_diag *diag) {
  const nnk_candidate *c = &p->tiler->candidate;
  nnk_arena *arena = p->tiler->lowered.arena;
  size_t buffers = (size_t)c->group.buffer_count, stages = (size_t)c->group.stage_count;
  nnk_tiled_group kept = {.group = c->group, .found = *found};
  kept.storages =
      nnk_arena_copy(arena, (const void *)c->storages.items, buffers * sizeof(nnk_storage *));
  kept.ops = nnk_arena_copy(arena, (const void *)c->ops.items, stages * sizeof(nnk_lowered_op *));
  kept.group.buffers = nnk_arena_copy(arena, c->group.buffers, buffers * sizeof(nnk_buffer));
  kept.group.stages = nnk_arena_copy(arena, c->group.stages, stages * sizeof(nnk_stage));
  bool copied = kept.storages && kept.ops && kept.group.buffers && kept.group.stages;
  return copied && NNK_PUSH(arena, &p->tiled->groups, kept) ? NNK_OK : nnk_out_of_memory(diag);
}

// The search only estimates, so if the exact ring buffers overflow it runs again with less room.
static nnk_status fit_group(planner *p, nnk_span ops, bool *fits, nnk_diag *diag) {
  nnk_tiler *tiler = p->tiler;
  nnk_group *group = &tiler->candidate.group;
  NNK_TRY(nnk_try_group(tiler, ops.begin, ops.end, fits, diag));
  bool limited = tiler->profiler.target->has.is_npu;
  int64_t capacity = tiler->lowered.target->has.scratchpad_bytes, taken = 0, waiting = 0, top = 0;
  double room = (double)capacity;
  for (int64_t i = 0; i < p->residents.count; i++) {
    const nnk_storage *storage = p->residents.items[i];
    if (storage->first_write >= ops.end || storage->last_read < ops.begin) continue;
    int64_t bytes = nnk_storage_bytes(storage);
    p->blocks[taken++] = (nnk_block_plan){.bytes = bytes, .offset = storage->offset};
    room -= (double)bytes;
    if (storage->use.stamp != tiler->candidate.stamp) waiting += bytes;
  }
  nnk_tiling open = group->tiling;
  for (int attempt = 0; attempt < NNK_FIT_ATTEMPTS; attempt++) {
    group->tiling = open;
    nnk_found found = nnk_search_tiling(&tiler->profiler, tiler->options->goal, room);
    if (isinf(found.score)) break;
    NNK_TRY(nnk_size_ring_buffers(group, &tiler->profiler, &found.choice, p->blocks,
                                  limited ? taken : 0, &top, diag));
    if (!limited || top <= capacity) {
      group->tiling.waiting_bytes = waiting;
      p->tiled->sizes.ring_buffers = nnk_max(p->tiled->sizes.ring_buffers, top);
      return keep_group(p, &found, diag);
    }
    room = fmax(found.footprint - (double)(top - capacity), found.footprint / 2) *
           (1 - NNK_FIT_BACKOFF * (attempt + 1));
  }
  *fits = false;
  return NNK_OK;
}

static nnk_status plan_groups(planner *p, const int64_t *starts, int64_t count, int64_t *failed,
                              nnk_diag *diag) {
  nnk_lowered *lowered = &p->tiler->lowered;
  int64_t *group_of = NNK_NEW(lowered->arena, int64_t, lowered->ops.count);
  if (!group_of) return nnk_out_of_memory(diag);
  for (int64_t g = 0; g < count; g++)
    for (int64_t i = starts[g]; i < starts[g + 1]; i++) group_of[i] = g;
  *p->tiled = (nnk_tiled){0};
  p->residents.count = 0;
  NNK_TRY(place_storages(p, NNK_RESIDENT, group_of, &p->tiled->sizes.residents, diag));
  NNK_TRY(place_storages(p, NNK_SPILLED, group_of, &p->tiled->sizes.spilled, diag));
  for (*failed = 0; *failed < count; ++*failed) {
    bool fits = false;
    nnk_span ops = {starts[*failed], starts[*failed + 1]};
    NNK_TRY(nnk_progress(p->tiler->options->env, "planning memory", *failed, count, diag));
    NNK_TRY(fit_group(p, ops, &fits, diag));
    if (!fits) break;
  }
  return NNK_OK;
}

// Gives a group that does not fit more room, by sending the largest resident beside it to DRAM, or
// else by halving it. Returns false if it is one lowered op with the scratchpad to itself.
static bool make_room(planner *p, nnk_partition *partition, int64_t group) {
  int64_t *starts = partition->starts;
  nnk_storage *largest = NULL;
  for (int64_t i = 0; i < p->residents.count; i++) {
    nnk_storage *storage = p->residents.items[i];
    if (storage->first_write < starts[group + 1] && storage->last_read >= starts[group] &&
        (!largest || nnk_storage_bytes(storage) > nnk_storage_bytes(largest)))
      largest = storage;
  }
  if (largest) {
    largest->memory = NNK_SPILLED;
    return true;
  }
  if (starts[group + 1] - starts[group] == 1) return false;
  for (int64_t i = ++partition->count; i > group + 1; i--) starts[i] = starts[i - 1];
  starts[group + 1] = (starts[group] + starts[group + 2]) / 2;
  return true;
}

nnk_status nnk_plan_memory(nnk_tiler *tiler, nnk_partition *partition, nnk_tiled *tiled,
                           nnk_diag *diag) {
  nnk_lowered *lowered = &tiler->lowered;
  planner p = {tiler, tiled, NNK_NEW(lowered->arena, nnk_block_plan, lowered->storages.count)};
  if (!p.blocks) return nnk_out_of_memory(diag);
  for (int64_t failed = 0;;) {
    NNK_TRY(plan_groups(&p, partition->starts, partition->count, &failed, diag));
    if (failed == partition->count) return NNK_OK;
    if (!make_room(&p, partition, failed))
      return nnk_fail_at(diag, lowered->ops.items[partition->starts[failed]]->layer->node,
                         NNK_UNSUPPORTED,
                         "it cannot be cut into a few million tiles that fit the %lld-byte "
                         "scratchpad; raise scratchpad_bytes, or use a smaller input",
                         (long long)lowered->target->has.scratchpad_bytes);
  }
}
