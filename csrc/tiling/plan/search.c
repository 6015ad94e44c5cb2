#include "tiling/plan/search.h"

#include <math.h>

#include "sim/tuning.h"

typedef struct {
  const nnk_profiler *profiler;
  const int64_t *extent;
  nnk_goal goal;
  double room;
  nnk_found best;
} search;

static double score_of(const search *s, nnk_group_estimate estimate) {
  const nnk_target *target = s->profiler->target;
  if (s->goal == NNK_LEAST_TRAFFIC)
    return estimate.dram_bytes + NNK_TRAFFIC_CYCLE_WEIGHT * estimate.cycles;
  double weight = target->has.is_npu ? NNK_HIDDEN_TRANSFER_WEIGHT : 0;
  return estimate.cycles + weight * nnk_dram_cycles(target, estimate.dram_bytes);
}

// Returns the score, which is infinite if the choice does not fit.
static double consider(search *s, nnk_choice choice, double footprint) {
  nnk_tiling *t = &choice.tiling;
  int64_t tiles_across = nnk_ceil_div(s->extent[NNK_X], t->tile_width);
  if (footprint > s->room || tiles_across > NNK_MOST_CUTS ||
      s->extent[NNK_Y] / t->iteration_rows > NNK_MOST_CUTS ||
      s->extent[NNK_C] / t->tile_channels > NNK_MOST_CUTS)
    return INFINITY;
  if (!t->jobs) t->jobs = tiles_across * nnk_ceil_div(s->extent[NNK_Y], t->tile_height);
  nnk_group_estimate estimate = nnk_estimate_cost(s->profiler, &choice, footprint);
  double score = score_of(s, estimate);
  t->parts = estimate.parts;
  if (score < s->best.score)
    s->best =
        (nnk_found){.choice = choice, .estimate = estimate, .footprint = footprint, .score = score};
  return score;
}

// The length that cuts `extent` into about `parts` equal ones, in multiples of `unit` if it can.
static int64_t even_part(int64_t extent, int64_t parts, int64_t unit) {
  int64_t length = nnk_ceil_div(extent, parts);
  return nnk_min(length > unit ? nnk_round_up(length, unit) : length, extent);
}

static int64_t unit_along(const search *s, int axis) {
  return s->profiler->unit[axis] <= NNK_MOST_TILE_UNIT ? s->profiler->unit[axis] : 1;
}

// ---- An NPU: for each number of rows an iteration, the widest tile that fits.

static double consider_widest(search *s, nnk_choice choice) {
  int64_t width = s->extent[NNK_X], *tile_width = &choice.tiling.tile_width;
  *tile_width = width;
  double full = nnk_estimate_footprint(s->profiler, &choice);
  if (full <= s->room || width == 1) return consider(s, choice, full);
  *tile_width = 1;
  double footprint = nnk_estimate_footprint(s->profiler, &choice);
  if (footprint > s->room) return INFINITY;
  // The footprint is close to a straight line in the width.
  int64_t limit = 1 + (int64_t)((s->room - footprint) / (full - footprint) * (double)(width - 1));
  for (;; limit = nnk_max(nnk_min(limit - 1, limit * 7 / 8), 1)) {
    int64_t unit = limit >= unit_along(s, NNK_X) ? unit_along(s, NNK_X) : 1;
    *tile_width = even_part(width, nnk_ceil_div(width, limit / unit * unit), unit);
    footprint = nnk_estimate_footprint(s->profiler, &choice);
    if (footprint <= s->room || limit == 1) return consider(s, choice, footprint);
  }
}

static double search_npu(search *s, nnk_choice choice) {
  int64_t height = s->extent[NNK_Y], unit = unit_along(s, NNK_Y);
  double best = INFINITY;
  choice.tiling.tile_height = height;
  for (int overlapped = 1; overlapped >= 0; overlapped--) {
    choice.overlapped = overlapped;
    double last = INFINITY;
    for (int64_t rows = unit; rows < height; rows *= 2) {
      choice.tiling.iteration_rows = rows;
      double score = consider_widest(s, choice);
      if (score >= last) break;
      last = score;
      best = fmin(best, score);
    }
    choice.tiling.iteration_rows = height;
    best = fmin(best, consider_widest(s, choice));
    choice.tiling.iteration_rows = 1;
    if (isinf(best) && unit > 1) best = consider_widest(s, choice);
  }
  return best;
}

// ---- A CPU: narrower tiles until they fit the cache, and shorter ones until the cores have work.

static double search_cpu_iterations(search *s, nnk_choice choice, double *footprint) {
  double best = INFINITY;
  int64_t first = nnk_min(NNK_CPU_TILE_UNITS * unit_along(s, NNK_Y), choice.tiling.tile_height);
  for (int64_t rows = first;; rows *= 2) {
    choice.tiling.iteration_rows = nnk_min(rows, choice.tiling.tile_height);
    double bytes = nnk_estimate_footprint(s->profiler, &choice), score = consider(s, choice, bytes);
    if (rows == first) *footprint = bytes;
    if (score >= best) break;
    best = score;
    if (rows >= choice.tiling.tile_height) return best;
  }
  choice.tiling.iteration_rows = choice.tiling.tile_height;
  return fmin(best, consider(s, choice, nnk_estimate_footprint(s->profiler, &choice)));
}

static double search_cpu(search *s, nnk_choice choice) {
  const nnk_figures *has = &s->profiler->target->has;
  int64_t others = nnk_ceil_div(s->extent[NNK_C], choice.tiling.tile_channels) * s->extent[NNK_N];
  double best = INFINITY;
  for (int64_t tiles_across = 1;; tiles_across *= 2) {
    double footprint = 0, score = INFINITY;
    choice.tiling.tile_width =
        even_part(s->extent[NNK_X], tiles_across, NNK_CPU_TILE_UNITS * unit_along(s, NNK_X));
    for (int64_t tiles_down = 1;
         tiles_down == 1 || others * tiles_across * tiles_down <= has->cores; tiles_down *= 2) {
      choice.tiling.tile_height =
          even_part(s->extent[NNK_Y], tiles_down, NNK_CPU_TILE_UNITS * unit_along(s, NNK_Y));
      score = fmin(score, search_cpu_iterations(s, choice, &footprint));
      if (choice.tiling.tile_height == 1) break;
    }
    bool settled =
        others * tiles_across >= has->cores && 2 * footprint <= (double)has->scratchpad_bytes;
    bool loses = score > NNK_NARROWER_LOSES * best;
    bool gains_little = score > NNK_NARROWER_GAINS_LITTLE * best;
    if (choice.tiling.tile_width == 1 || loses || (settled && gains_little))
      return fmin(best, score);
    best = fmin(best, score);
  }
}

// Chunks of channels make sense only if every sink has the same channels.
static bool can_cut_channels(const nnk_group *group) {
  for (const nnk_stage *stage = group->stages; stage < group->stages + group->stage_count; stage++)
    if (stage->kind->whole_channels ||
        (nnk_is_sink(group, stage) && stage->out.channels != group->tiling.extent[NNK_C]))
      return false;
  return true;
}

static void search_chunks(search *s) {
  const nnk_group *group = s->profiler->group;
  const nnk_figures *has = &s->profiler->target->has;
  int64_t block = has->is_npu ? has->array_outputs : NNK_CPU_CHANNEL_BLOCK;
  nnk_choice choice = {.tiling = group->tiling};
  double best = INFINITY;
  int setbacks = 0;
  for (int64_t channels = s->extent[NNK_C]; setbacks < 2;
       channels = even_part(channels, 2, block)) {
    choice.tiling.tile_channels = channels;
    double score = has->is_npu ? search_npu(s, choice) : search_cpu(s, choice);
    if (!isinf(best) && score >= best) {
      if (score > NNK_SMALLER_CHUNK_LOSES * best) return;
      setbacks++;
    }
    best = fmin(best, score);
    if (channels == 1 || !can_cut_channels(group)) return;
    if (!has->is_npu && channels <= block && !isinf(best)) return;
  }
}

double nnk_least_footprint(const nnk_profiler *profiler) {
  nnk_choice least = {profiler->group->tiling};
  nnk_tiling *t = &least.tiling;
  t->tile_channels = can_cut_channels(profiler->group) ? 1 : t->extent[NNK_C];
  t->tile_width = t->iteration_rows = 1;
  t->tile_height = t->extent[NNK_Y];
  return nnk_estimate_footprint(profiler, &least);
}

nnk_found nnk_search_tiling(const nnk_profiler *profiler, nnk_goal goal, double room) {
  bool npu = profiler->target->has.is_npu;
  search s = {.profiler = profiler,
              .extent = profiler->group->tiling.extent,
              .goal = goal,
              .room = npu ? room : NNK_CPU_RING_BUFFER_BYTES,
              .best = {.score = INFINITY}};
  search_chunks(&s);
  if (!npu && isinf(s.best.score)) {
    s.room = INFINITY;
    search_chunks(&s);
  }
  return s.best;
}
