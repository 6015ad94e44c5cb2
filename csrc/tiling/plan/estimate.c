#include "tiling/plan/estimate.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"

#define FAR (INT64_C(1) << 40)
#define NOTHING ((nnk_span){FAR, -FAR})

// A group of a CPU starts with a barrier, and idle cores count for this share of their time.
#define CPU_GROUP_CYCLES 2000.0
#define IDLE_CORE_WEIGHT 0.06
#define CPU_PART_CYCLES 30000.0  // the least work that is worth handing to a thread
// Kernels keep copies of their operands in the cache too, and a miss in it costs this much for each
// byte.
#define CPU_KERNEL_SHARE 0.25
#define CPU_MISS_CYCLES 0.08
#define CPU_UNHIDDEN_SHARE 0.15

static double lesser(double a, double b) { return a < b ? a : b; }
static double greater(double a, double b) { return a > b ? a : b; }
static double whole_up(double value) {
  double down = (double)(int64_t)value;
  return value - down > 1e-6 ? down + 1 : down;
}

static double grown(const nnk_growth *growth, int64_t tile) {
  return greater(lesser(growth->base + growth->slope * (double)tile, growth->most), 1);
}

// ---- Profiling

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
  growth->slope = greater(length - growth->base, 0) / (double)(tile - first_tile);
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
    for (int i = -1; i < stage->operand_count; i++) {
      nnk_ring_buffer_profile *ring =
          &p->ring_buffers[(i < 0 ? &stage->out : &stage->operands[i])->buffer];
      ring->first = (int)nnk_min(ring->first, s);
      ring->last = s;
      ring->uses++;
      ring->transfers |= stage->kind->engine == NNK_ENGINE_DMA && !stage->kind->ends_job &&
                         profile->rate.dram_bytes > 0;
      ring->sums |= i < 0 && stage->kind == &nnk_stage_accumulate;
    }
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
      halo = greater(halo, down->base / down->slope);
  }
  return lesser(halo, FAR);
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

// ---- Estimating

typedef struct {
  double chunks, items, tiles_across, tiles_down, iterations, tiles;
  bool rolling;
} counts;

static counts count(const nnk_tiling *t) {
  counts n = {.chunks = (double)nnk_ceil_div(t->extent[NNK_C], t->tile_channels),
              .items = (double)t->extent[NNK_N],
              .tiles_across = (double)nnk_ceil_div(t->extent[NNK_X], t->tile_width),
              .tiles_down = (double)nnk_ceil_div(t->extent[NNK_Y], t->tile_height),
              .iterations = (double)nnk_ceil_div(t->tile_height, t->iteration_rows),
              .rolling = t->iteration_rows < t->tile_height};
  n.tiles = n.chunks * n.items * n.tiles_across * n.tiles_down;
  return n;
}

// In how many tiles a ring buffer is filled: fewer than all if it stays the same from one to the
// next.
static double fillings(const nnk_profiler *p, const counts *n, int64_t buffer) {
  const nnk_growth *along = p->ring_buffers[buffer].along;
  bool still = (n->tiles_across == 1 || along[NNK_X].slope == 0) &&
               ((n->tiles_down == 1 && !n->rolling) || along[NNK_Y].slope == 0);
  if (!still) return n->tiles;
  if (p->group->buffers[buffer].shape[NNK_N] > 1) return n->chunks * n->items;
  return along[NNK_C].slope > 0 ? n->chunks : 1;
}

static nnk_ring_buffer_plan plan_ring_buffer(const nnk_profiler *p, const nnk_choice *choice,
                                             const counts *n, int buffer) {
  const nnk_ring_buffer_profile *ring = &p->ring_buffers[buffer];
  double times = fillings(p, n, buffer);
  bool refilled = times > 1 || (n->rolling && ring->along[NNK_Y].slope > 0);
  return (nnk_ring_buffer_plan){.kept = ring->sums || times < n->tiles,
                                .doubled = choice->overlapped && ring->transfers && refilled};
}

nnk_ring_buffer_plan nnk_plan_ring_buffer(const nnk_profiler *profiler, const nnk_choice *choice,
                                          int buffer) {
  counts n = count(&choice->tiling);
  return plan_ring_buffer(profiler, choice, &n, buffer);
}

double nnk_estimate_footprint(const nnk_profiler *p, const nnk_choice *choice) {
  const nnk_group *group = p->group;
  const nnk_tiling *t = &choice->tiling;
  counts n = count(t);
  double lasting = 0, live = 0, peak = 0;
  for (int s = 0; s < group->stage_count; s++)
    p->stages[s].bytes_taken = p->stages[s].bytes_freed = 0;
  for (int i = 0; i < group->buffer_count; i++) {
    const nnk_ring_buffer_profile *ring = &p->ring_buffers[i];
    if (group->buffers[i].memory != NNK_RING_BUFFER || ring->home != i) continue;
    const nnk_growth *down = &ring->along[NNK_Y];
    nnk_ring_buffer_plan plan = plan_ring_buffer(p, choice, &n, i);
    double rows = whole_up(grown(down, t->tile_height)), fresh = rows;
    if (n.rolling && down->slope > 0) {
      fresh = whole_up(down->slope * (double)t->iteration_rows);
      rows = lesser(rows, ring->carried_rows + fresh);
    }
    if (ring->sums) rows = down->most;
    double bytes = (rows + (plan.doubled ? fresh : 0)) *
                       whole_up(grown(&ring->along[NNK_X], t->tile_width)) *
                       whole_up(grown(&ring->along[NNK_C], t->tile_channels)) *
                       (double)nnk_element_bytes(&group->buffers[i]) +
                   8;
    if (plan.kept || (choice->overlapped && ring->transfers) ||
        (n.rolling && ring->carried_rows > 0)) {
      lasting += bytes;
    } else {
      p->stages[ring->first].bytes_taken += bytes;
      p->stages[ring->last].bytes_freed += bytes;
    }
  }
  for (int s = 0; s < group->stage_count; s++) {
    live += p->stages[s].bytes_taken;
    peak = greater(peak, live);
    live -= p->stages[s].bytes_freed;
  }
  return lasting + peak;
}

// The mean length of a box, over `parts` tiles whose halos overlap.
static double mean_length(const nnk_growth *growth, int64_t extent, double parts) {
  double halo = greater(lesser(growth->base, growth->most), 0);
  return lesser((grown(growth, extent) + (parts - 1) * halo) / parts, growth->most);
}

static nnk_cost cost_of_stage(const nnk_profiler *p, const nnk_tiling *t, const counts *n, int s,
                              double *elements, double *at_once) {
  const nnk_stage *stage = &p->group->stages[s];
  const nnk_growth *along = p->stages[s].along;
  const nnk_rate *rate = &p->stages[s].rate;
  double times = nnk_is_sink(p->group, stage) ? n->tiles : fillings(p, n, stage->out.buffer);
  double rows = mean_length(&along[NNK_Y], t->extent[NNK_Y], n->tiles_down);
  double columns = mean_length(&along[NNK_X], t->extent[NNK_X], n->tiles_across);
  double channels = mean_length(&along[NNK_C], t->extent[NNK_C], n->chunks);
  double each = rows, commands = 1;
  if (stage->kind->ends_job) {
    times = n->chunks * n->items;
  } else if (n->rolling && along[NNK_Y].slope > 0) {
    each = lesser(
        greater((double)(int64_t)(along[NNK_Y].slope * (double)t->iteration_rows + 0.5), 1), rows);
    commands = rows / each + (rate->granule[0] > 1 ? 0.5 : 0);  // a tile's ends are partial
  }
  nnk_cost one = nnk_command_cost(rate, each, columns, channels);
  *at_once = each * columns * channels;
  *elements = times * rows * columns * channels;
  return (nnk_cost){one.cycles * commands * times, rate->dram_bytes * *elements};
}

// Rows are written and then read. They miss the cache if one command's operands and result overflow
// it; if only all the ring buffers together do, the prefetcher hides most of that.
static double missed_bytes(const nnk_profiler *p, double size, double elements, double at_once,
                           double footprint) {
  double cache = (double)p->target->has.scratchpad_bytes * (1 - CPU_KERNEL_SHARE);
  double near = greater(1 - cache / (2 * at_once * size), 0),
         far = greater(1 - cache / footprint, 0);
  return 2 * elements * size * (near + CPU_UNHIDDEN_SHARE * far);
}

// A part is worth a thread if it takes long enough, and is not mostly halo.
static double most_parts(const nnk_profiler *p, const nnk_tiling *t, double tile_cycles) {
  double by_rows = (double)t->tile_height / greater(p->halo / 2, (double)p->unit[NNK_Y]);
  double parts = lesser(lesser(by_rows, tile_cycles / CPU_PART_CYCLES), NNK_MAX_THREADS);
  return p->divisible ? greater((double)(int64_t)parts, 1) : 1;
}

// `unshared` cycles fill ring buffers that are kept from tile to tile, which every thread does
// again.
static nnk_group_estimate estimate_on_cpu(const nnk_profiler *p, const nnk_tiling *t,
                                          const counts *n, double cycles, double unshared) {
  double cores = (double)p->target->has.cores, most = most_parts(p, t, cycles / n->tiles);
  double jobs = n->chunks * n->items * lesser((double)t->jobs, n->tiles_across * n->tiles_down);
  double parts = lesser(most, whole_up(cores / jobs));
  double idle = whole_up(jobs * parts / cores) * cores / (jobs * parts) - 1;
  double recomputed = (parts - 1) * p->halo / 2 / (double)t->tile_height;
  double wasted = (idle + recomputed) * (cycles - unshared) + (cores - 1) * unshared;
  double penalty = IDLE_CORE_WEIGHT * greater(wasted - 30 * CPU_GROUP_CYCLES, 0);
  return (nnk_group_estimate){CPU_GROUP_CYCLES + cycles + penalty, .parts = (int64_t)most};
}

nnk_group_estimate nnk_estimate_cost(const nnk_profiler *p, const nnk_choice *choice,
                                     double footprint) {
  const nnk_group *group = p->group;
  counts n = count(&choice->tiling);
  double compute = 0, unshared = 0, loading = 0, storing = 0, once = 0, dram_bytes = 0,
         once_bytes = 0, missed = 0;
  for (int s = 0; s < group->stage_count; s++) {
    const nnk_stage *stage = &group->stages[s];
    double elements = 0, at_once = 0;
    nnk_cost cost = cost_of_stage(p, &choice->tiling, &n, s, &elements, &at_once);
    int track = p->stages[s].rate.track;
    const nnk_buffer *out = nnk_buffer_of(group, &stage->out);
    dram_bytes += cost.dram_bytes;
    bool own_ring_buffer = out->memory == NNK_RING_BUFFER &&
                           p->ring_buffers[stage->out.buffer].home == stage->out.buffer;
    if (own_ring_buffer && !stage->kind->over_operand && !p->target->has.is_npu)
      missed += missed_bytes(p, (double)nnk_element_bytes(out), elements, at_once, footprint);
    if (track == NNK_TRACK_STORE) {
      *(p->stages[s].rate.dram_bytes > 0 ? &storing : &compute) += cost.cycles;
    } else if (track != NNK_ENGINE_DMA) {
      compute += cost.cycles;
      if (!nnk_is_sink(group, stage) && fillings(p, &n, stage->out.buffer) < n.tiles)
        unshared += cost.cycles;
    } else if (out->memory == NNK_RING_BUFFER &&
               plan_ring_buffer(p, choice, &n, (int)stage->out.buffer).doubled) {
      loading += cost.cycles;
    } else {  // nothing hides it
      once += cost.cycles;
      once_bytes += cost.dram_bytes;
    }
  }
  if (!p->target->has.is_npu) {
    nnk_group_estimate estimate =
        estimate_on_cpu(p, &choice->tiling, &n, compute + CPU_MISS_CYCLES * missed, unshared);
    estimate.dram_bytes = dram_bytes;
    return estimate;
  }
  double moving =
      greater(greater(loading, storing), nnk_dram_cycles(p->target, dram_bytes - once_bytes));
  // Overlapped, the shorter of the two shows only as the first iteration fills and the last drains.
  double shown = lesser(compute, moving) / (choice->overlapped ? n.tiles * n.iterations : 1);
  return (nnk_group_estimate){once + greater(compute, moving) + shown, dram_bytes};
}

int64_t nnk_warm_up_iterations(const nnk_profiler *p, const nnk_tiling *tiling) {
  if (tiling->iteration_rows >= tiling->tile_height) return 0;
  return (int64_t)lesser(whole_up(p->halo / (double)tiling->iteration_rows), NNK_MAX_WINDOW);
}
