#include "sim/timeline.h"

#include <math.h>

// A group's first commands are events of their own, and the rest one for each stage.
enum { MOST_EVENTS = 6000, LEAST_EVENTS_A_GROUP = 8 };

struct nnk_slot_times {
  double written, read;
};

struct nnk_stage_times {
  nnk_rate rate;
  double busy, dram_bytes;
  double merged_begin, merged_busy;  // of the commands that have no event of their own
  int64_t merged_commands;
};

static int64_t whole(double value) { return (int64_t)llround(fmin(value, 0x1p62)); }

static void add_to(int64_t *total, double value) {
  *total = nnk_saturating_add(*total, whole(value));
}

nnk_status nnk_timeline_enter(nnk_timeline *timeline, const nnk_group *group, nnk_diag *diag) {
  const nnk_program *program = timeline->program;
  nnk_arena *arena = &timeline->arena;
  nnk_arena_release(arena);
  timeline->group = group;
  timeline->stages = NNK_NEW(arena, struct nnk_stage_times, group->stage_count);
  timeline->slots = NNK_NEW(arena, struct nnk_slot_times *, group->buffer_count);
  if (!timeline->stages || !timeline->slots) return nnk_out_of_memory(diag);
  for (int s = 0; s < group->stage_count; s++)
    timeline->stages[s].rate = nnk_stage_rate(&program->target, group, &group->stages[s]);
  for (int i = 0; i < group->buffer_count && !group->tiling.on_host; i++)
    if (group->buffers[i].memory == NNK_RING_BUFFER &&
        !(timeline->slots[i] = NNK_NEW(arena, struct nnk_slot_times, group->buffers[i].slots)))
      return nnk_out_of_memory(diag);
  timeline->events_left = nnk_max(MOST_EVENTS / program->groups.count, LEAST_EVENTS_A_GROUP);

  timeline->timing->groups[group - program->groups.items].begin = whole(timeline->now);
  if (group->tiling.on_host && (group == program->groups.items || !group[-1].tiling.on_host))
    timeline->now += (double)program->target.has.host_switch_cycles;
  timeline->dram_free = timeline->now;
  for (int track = 0; track < NNK_TRACK_COUNT; track++) timeline->track_free[track] = timeline->now;
  return NNK_OK;
}

// Returns when the tile's rows are ready to be read or written, and records that they are in use
// until `end`.
static double visit_rows(nnk_timeline *timeline, const nnk_operand *operand, const nnk_tile *tile,
                         bool writing, double end) {
  struct nnk_slot_times *slots = timeline->slots[operand->buffer];
  if (!slots || nnk_box_is_empty(&tile->box)) return 0;
  double ready = 0;
  int64_t slot = tile->first_slot;
  for (int64_t left = nnk_length(tile->box.y); left > 0; left--) {
    struct nnk_slot_times *times = &slots[slot];
    double other = writing ? times->read : times->written;
    double *own = writing ? &times->written : &times->read;
    if (other > ready) ready = other;
    if (end > *own) *own = end;
    if (++slot == tile->slots) slot = 0;
  }
  return ready;
}

static double visit_all(nnk_timeline *timeline, const nnk_command *command, double end) {
  const nnk_stage *stage = command->stage;
  double ready = visit_rows(timeline, &stage->out, &command->out, true, end);
  for (int i = 0; i < stage->operand_count; i++)
    ready = fmax(ready, visit_rows(timeline, &stage->operands[i], &command->in[i], false, end));
  return ready;
}

static nnk_status add_event(nnk_timeline *timeline, int stage, double begin, double end,
                            double busy, int64_t commands, nnk_diag *diag) {
  int track = timeline->stages[stage].rate.track;
  nnk_event event = {.engine = track == NNK_TRACK_STORE ? NNK_ENGINE_DMA : (nnk_engine)track,
                     .layer = timeline->group->stages[stage].layer,
                     .begin = whole(begin),
                     .end = whole(end),
                     .busy = whole(busy),
                     .commands = commands,
                     .outward = track == NNK_TRACK_STORE};
  nnk_timing *timing = timeline->timing;
  return NNK_PUSH(&timing->arena, &timing->events, event) ? NNK_OK : nnk_out_of_memory(diag);
}

nnk_status nnk_timeline_add(nnk_timeline *timeline, const nnk_command *command, nnk_diag *diag) {
  int stage = (int)(command->stage - timeline->group->stages);
  struct nnk_stage_times *times = &timeline->stages[stage];
  nnk_cost cost =
      nnk_command_cost(&times->rate, (double)nnk_length(command->box.y),
                       (double)nnk_length(command->box.x), (double)nnk_length(command->box.c));
  double *track_free = &timeline->track_free[times->rate.track];
  double begin = fmax(*track_free, visit_all(timeline, command, 0)), end = begin + cost.cycles;
  if (cost.dram_bytes > 0) {
    timeline->dram_free += nnk_dram_cycles(&timeline->program->target, cost.dram_bytes);
    end = fmax(end, timeline->dram_free);
  }
  visit_all(timeline, command, end);
  *track_free = end;
  timeline->now = fmax(timeline->now, end);
  timeline->timing->commands++;
  times->busy += cost.cycles;
  times->dram_bytes += cost.dram_bytes;
  if (timeline->events_left-- > 0)
    return add_event(timeline, stage, begin, end, cost.cycles, 1, diag);
  if (!times->merged_commands++) times->merged_begin = begin;
  times->merged_busy += cost.cycles;
  return NNK_OK;
}

// Shares the rest of a track's time among its stages, by how busy each kept it.
static nnk_status add_merged_events(nnk_timeline *timeline, int track, nnk_diag *diag) {
  double begin = INFINITY, busy = 0;
  for (int s = 0; s < timeline->group->stage_count; s++) {
    const struct nnk_stage_times *times = &timeline->stages[s];
    if (times->rate.track != track || !times->merged_commands) continue;
    begin = fmin(begin, times->merged_begin);
    busy += times->merged_busy;
  }
  double stretch = busy > 0 ? (timeline->track_free[track] - begin) / busy : 0;
  for (int s = 0; s < timeline->group->stage_count; s++) {
    const struct nnk_stage_times *times = &timeline->stages[s];
    if (times->rate.track != track || !times->merged_commands) continue;
    double end = begin + times->merged_busy * stretch;
    NNK_TRY(add_event(timeline, s, begin, end, times->merged_busy, times->merged_commands, diag));
    begin = end;
  }
  return NNK_OK;
}

nnk_status nnk_timeline_leave(nnk_timeline *timeline, nnk_diag *diag) {
  nnk_timing *timing = timeline->timing;
  const nnk_target *target = &timeline->program->target;
  for (int s = 0; s < timeline->group->stage_count; s++) {
    const struct nnk_stage_times *times = &timeline->stages[s];
    nnk_layer_cost *layer = &timing->layers[timeline->group->stages[s].layer];
    int track = times->rate.track == NNK_TRACK_STORE ? NNK_ENGINE_DMA : times->rate.track;
    double memory =
        track == NNK_ENGINE_DMA ? times->busy : nnk_dram_cycles(target, times->dram_bytes);
    add_to(&layer->memory_cycles, memory);
    add_to(&layer->compute_cycles, times->busy - memory);
    add_to(&layer->dram_bytes, times->dram_bytes);
    add_to(&timing->dram_bytes, times->dram_bytes);
    add_to(&timing->engine_cycles[track], times->busy);
  }
  for (int track = 0; track < NNK_TRACK_COUNT; track++)
    NNK_TRY(add_merged_events(timeline, track, diag));
  timing->cycles = whole(ceil(timeline->now));
  timing->seconds = (double)timing->cycles / target->has.clock_hz;
  timing->groups[timeline->group - timeline->program->groups.items].end = timing->cycles;
  return NNK_OK;
}
