#include "tiling/plan/profile.h"

#include <string.h>

#define FAR (INT64_C(1) << 40)
#define NOTHING ((nnk_span){FAR, -FAR})

static void widen(nnk_span *span, nnk_span by) {
  span->begin = nnk_max(nnk_min(span->begin, by.begin), -FAR);
  span->end = nnk_min(nnk_max(span->end, by.end), FAR);
}

// The first probe leaves its length in `base`; the second turns the two into a line.
static void record(nnk_growth *growth, nnk_span span, int64_t first_tile, int64_t tile) {
  double length = (double)nnk_max(nnk_length(span), 0);
  if (tile == first_tile) {
    growth->base = length;
    growth->slope = 0;
    return;
  }
  growth->slope = nnk_greater(length - growth->base, 0) / (double)(tile - first_tile);
  growth->base -= growth->slope * (double)first_tile;
}

static void probe(nnk_profiler *p, int axis, nnk_span tile) {
  const nnk_group *group = p->group;
  for (int i = 0; i < group->buffer_count; i++) p->spans[i] = NOTHING;
  for (int s = group->stage_count - 1; s >= 0; s--) {
    const nnk_stage *stage = &group->stages[s];
    nnk_span span = p->spans[stage->out.buffer];
    if (nnk_is_sink(group, stage)) {
      span = nnk_owned_span(group, stage, axis, tile);
      span.end = nnk_max(span.end, span.begin + 1);
    } else if (axis == NNK_C &&
               stage->out.channels < nnk_buffer_of(group, &stage->out)->shape[axis]) {
      span = (nnk_span){0, nnk_min(nnk_length(span), stage->out.channels)};  // some chunk is in it
    }
    record(&p->stages[s].along[axis], span, p->unit[axis], nnk_length(tile));
    for (int i = 0; i < stage->operand_count && nnk_length(span) > 0; i++) {
      const nnk_operand *operand = &stage->operands[i];
      nnk_span read = nnk_stage_reads(group, stage, i, axis, span);
      widen(&p->spans[operand->buffer],
            axis == NNK_C ? nnk_shift(read, operand->first_channel) : read);
    }
  }
  for (int i = 0; i < group->buffer_count; i++)
    record(&p->ring_buffers[i].along[axis], p->spans[i], p->unit[axis], nnk_length(tile));
}

// Between two iterations, a ring buffer holds the rows from the first that a reader will need to
// the last that one has needed.
static void probe_carry(nnk_profiler *p, int64_t row) {
  const nnk_group *group = p->group;
  for (int i = 0; i < group->buffer_count; i++) p->spans[i] = NOTHING;
  for (int s = group->stage_count - 1; s >= 0; s--) {
    const nnk_stage *stage = &group->stages[s];
    int64_t end = nnk_is_sink(group, stage)
                      ? nnk_owned_span(group, stage, NNK_Y, (nnk_span){row, row}).end
                      : p->spans[stage->out.buffer].end;
    for (int i = 0; i < stage->operand_count; i++)
      widen(&p->spans[stage->operands[i].buffer],
            (nnk_span){nnk_stage_reads(group, stage, i, NNK_Y, (nnk_span){end, end + 1}).begin,
                       nnk_stage_reads(group, stage, i, NNK_Y, (nnk_span){end - 1, end}).end});
  }
  for (int i = 0; i < group->buffer_count; i++)
    p->ring_buffers[i].carried_rows = (double)nnk_max(nnk_length(p->spans[i]), 0);
}

static void describe_stages(nnk_profiler *p) {
  const nnk_group *group = p->group;
  for (int i = 0; i < group->buffer_count; i++) {
    p->ring_buffers[i] = (nnk_ring_buffer_profile){.first = group->stage_count, .home = i};
    for (int axis = NNK_Y; axis < NNK_AXES; axis++)
      p->ring_buffers[i].along[axis].most = (double)group->buffers[i].shape[axis];
  }
  for (int axis = 0; axis < NNK_AXES; axis++) p->unit[axis] = 1;
  for (int s = 0; s < group->stage_count; s++) {
    const nnk_stage *stage = &group->stages[s];
    nnk_stage_profile *profile = &p->stages[s];
    profile->rate = nnk_stage_rate(p->target, group, stage);
    for (int axis = NNK_Y; axis < NNK_AXES; axis++) {
      int64_t extent = nnk_extent_of(group, nnk_stage_domain(stage), axis);
      profile->along[axis].most = (double)extent;
      bool streams = nnk_extent_of(group, nnk_stage_domain(stage), NNK_Y) > 2;
      if (axis != NNK_C && extent > 1 && streams)
        p->unit[axis] = nnk_max(p->unit[axis], nnk_ceil_div(group->tiling.extent[axis], extent));
    }
    for (int i = 0; i <= stage->operand_count; i++) {
      nnk_ring_buffer_profile *ring = &p->ring_buffers[nnk_stage_tensor(stage, i)->buffer];
      ring->first = (int)nnk_min(ring->first, s);
      ring->last = s;
      ring->uses++;
      ring->transfers |= stage->kind->engine == NNK_ENGINE_DMA && !stage->kind->ends_job &&
                         profile->rate.dram_bytes > 0;
    }
    if (stage->kind == &nnk_stage_accumulate) p->ring_buffers[stage->out.buffer].sums = true;
  }
}

static bool is_whole_float_ring_buffer(const nnk_group *group, const nnk_operand *operand) {
  const nnk_buffer *buffer = nnk_buffer_of(group, operand);
  return buffer->memory == NNK_RING_BUFFER && buffer->dtype == NNK_F32 &&
         operand->channels == buffer->shape[NNK_C];
}

// On a CPU, a convolution that only a map reads writes into the map's result, and the map works in
// place. The two ring buffers hold the same boxes at every iteration, so one layout serves both.
static void overlay_epilogue(nnk_profiler *p, const nnk_stage *map) {
  const nnk_group *group = p->group;
  if (map->kind != &nnk_stage_map || !is_whole_float_ring_buffer(group, &map->out)) return;
  const nnk_buffer *result = nnk_buffer_of(group, &map->out);
  for (const nnk_operand *in = map->operands; in < map->operands + map->operand_count; in++) {
    nnk_ring_buffer_profile *ring = &p->ring_buffers[in->buffer];
    const nnk_stage *first = &group->stages[ring->first];
    if (ring->uses != 2 || first->kind != &nnk_stage_conv || first->out.buffer != in->buffer ||
        !is_whole_float_ring_buffer(group, in) ||
        memcmp(nnk_buffer_of(group, in)->shape, result->shape, sizeof result->shape) != 0)
      continue;
    ring->home = map->out.buffer;
    p->ring_buffers[ring->home].first = ring->first;
    return;
  }
}

static double halo_of(const nnk_profiler *p) {
  double halo = 0;
  for (int i = 0; i < p->group->buffer_count; i++) {
    const nnk_growth *down = &p->ring_buffers[i].along[NNK_Y];
    if (p->group->buffers[i].memory == NNK_RING_BUFFER && down->slope > 0)
      halo = nnk_greater(halo, down->base / down->slope);
  }
  return nnk_lesser(halo, FAR);
}

bool nnk_profile_group(nnk_profiler *p, const nnk_target *target, const nnk_group *group) {
  int needed = (int)nnk_max(group->buffer_count, group->stage_count);
  if (needed > p->capacity) {
    p->ring_buffers = NNK_NEW(p->arena, nnk_ring_buffer_profile, 2 * needed);
    p->stages = NNK_NEW(p->arena, nnk_stage_profile, 2 * needed);
    p->spans = NNK_NEW(p->arena, nnk_span, 2 * needed);
    p->capacity = p->ring_buffers && p->stages && p->spans ? 2 * needed : 0;
    if (!p->capacity) return false;
  }
  p->target = target;
  p->group = group;
  describe_stages(p);
  for (int s = 0; s < group->stage_count && !target->has.is_npu; s++)
    overlay_epilogue(p, &group->stages[s]);
  for (int axis = NNK_Y; axis < NNK_AXES; axis++) {
    int64_t extent = group->tiling.extent[axis], unit = p->unit[axis];
    int64_t middle = extent / unit / 2 * unit;
    probe(p, axis, (nnk_span){middle, middle + unit});
    if (extent > unit) probe(p, axis, (nnk_span){0, extent});
    if (axis == NNK_Y) probe_carry(p, middle);
  }
  p->halo = halo_of(p);
  p->divisible = !target->has.is_npu && nnk_group_is_divisible(group);
  return true;
}
