#include "tiling/plan/estimate.h"

#include "base/limits.h"
#include "sim/tuning.h"

static double whole_up(double value) {
  double down = (double)(int64_t)value;
  return value - down > 1e-6 ? down + 1 : down;
}

static double grown(const nnk_growth *growth, int64_t tile) {
  return nnk_greater(nnk_lesser(growth->base + growth->slope * (double)tile, growth->most), 1);
}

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
      rows = nnk_lesser(rows, ring->carried_rows + fresh);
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
    peak = nnk_greater(peak, live);
    live -= p->stages[s].bytes_freed;
  }
  return lasting + peak;
}

// The mean length of a box, over `parts` tiles whose halos overlap.
static double mean_length(const nnk_growth *growth, int64_t extent, double parts) {
  double halo = nnk_greater(nnk_lesser(growth->base, growth->most), 0);
  return nnk_lesser((grown(growth, extent) + (parts - 1) * halo) / parts, growth->most);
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
    each = nnk_lesser(
        nnk_greater((double)(int64_t)(along[NNK_Y].slope * (double)t->iteration_rows + 0.5), 1),
        rows);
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
  double cache = (double)p->target->has.scratchpad_bytes * (1 - NNK_CPU_KERNEL_SHARE);
  double near = nnk_greater(1 - cache / (2 * at_once * size), 0),
         far = nnk_greater(1 - cache / footprint, 0);
  return 2 * elements * size * (near + NNK_CPU_UNHIDDEN_SHARE * far);
}

// A part is worth a thread if it takes long enough, and is not mostly halo.
static double most_parts(const nnk_profiler *p, const nnk_tiling *t, double tile_cycles) {
  double by_rows = (double)t->tile_height / nnk_greater(p->halo / 2, (double)p->unit[NNK_Y]);
  double parts =
      nnk_lesser(nnk_lesser(by_rows, tile_cycles / NNK_CPU_PART_CYCLES), NNK_MAX_THREADS);
  return p->divisible ? nnk_greater((double)(int64_t)parts, 1) : 1;
}

// `unshared` cycles fill ring buffers that are kept from tile to tile, which every thread does
// again.
static nnk_group_estimate estimate_on_cpu(const nnk_profiler *p, const nnk_tiling *t,
                                          const counts *n, double cycles, double unshared) {
  double cores = (double)p->target->has.cores, most = most_parts(p, t, cycles / n->tiles);
  double jobs = n->chunks * n->items * nnk_lesser((double)t->jobs, n->tiles_across * n->tiles_down);
  double parts = nnk_lesser(most, whole_up(cores / jobs));
  double idle = whole_up(jobs * parts / cores) * cores / (jobs * parts) - 1;
  double recomputed = (parts - 1) * p->halo / 2 / (double)t->tile_height;
  double wasted = (idle + recomputed) * (cycles - unshared) + (cores - 1) * unshared;
  double penalty =
      NNK_CPU_IDLE_WEIGHT * nnk_greater(wasted - NNK_CPU_FREE_BARRIERS * NNK_CPU_GROUP_CYCLES, 0);
  return (nnk_group_estimate){NNK_CPU_GROUP_CYCLES + cycles + penalty, .parts = (int64_t)most};
}

nnk_group_estimate nnk_estimate_cost(const nnk_profiler *p, const nnk_choice *choice,
                                     double footprint) {
  const nnk_group *group = p->group;
  counts n = count(&choice->tiling);
  double compute = 0, loading = 0, storing = 0;  // cycles, which may overlap
  double unshared = 0;                // of `compute`, the cycles that every thread repeats
  double once = 0, once_bytes = 0;    // of loads that nothing hides
  double dram_bytes = 0, missed = 0;  // bytes; `missed` are not in a CPU's cache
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
      if (p->stages[s].rate.dram_bytes > 0)
        storing += cost.cycles;
      else
        compute += cost.cycles;  // a copy within the chip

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
        estimate_on_cpu(p, &choice->tiling, &n, compute + NNK_CPU_MISS_CYCLES * missed, unshared);
    estimate.dram_bytes = dram_bytes;
    return estimate;
  }
  double moving = nnk_greater(nnk_greater(loading, storing),
                              nnk_dram_cycles(p->target, dram_bytes - once_bytes));
  // Overlapped, the shorter of the two shows only as the first iteration fills and the last drains.
  double shown = nnk_lesser(compute, moving) / (choice->overlapped ? n.tiles * n.iterations : 1);
  return (nnk_group_estimate){once + nnk_greater(compute, moving) + shown, dram_bytes};
}

int64_t nnk_warm_up_iterations(const nnk_profiler *p, const nnk_tiling *tiling) {
  if (tiling->iteration_rows >= tiling->tile_height) return 0;
  return (int64_t)nnk_lesser(whole_up(p->halo / (double)tiling->iteration_rows), NNK_MAX_WINDOW);
}
