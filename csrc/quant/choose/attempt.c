// One attempt at 8 bits and, if that is not good enough, further ones: with gains that cost run
// time, and giving up on outliers. Each changes gains, so it starts again from the graph as it was.
#include <math.h>

#include "quant/quantizer.h"

static nnk_status take_snapshot(nnk_quantizer *q) {
  NNK_FOR_NODES(node, q->graph) {
    if (!NNK_PUSH(&q->arena, &q->snapshot, *node)) return nnk_out_of_memory(q->diag);
  }
  return NNK_OK;
}

// Equalization only adds constants, and points nodes at new data.
static void restore(nnk_quantizer *q) {
  const nnk_node *saved = q->snapshot.items;
  NNK_FOR_NODES(node, q->graph) {
    if (node->id != saved->id) continue;
    nnk_node *previous = node->previous, *next = node->next;
    *node = *saved++;
    node->previous = previous;
    node->next = next;
    nnk_notes_of(q, node)->point = nnk_notes_of(q, node)->weight_point = NULL;
  }
  nnk_graph_sweep(q->graph);
  q->points.count = 0;
}

static bool has_outliers(const nnk_quantizer *q, double reach) {
  NNK_FOR_NODES(node, q->graph) {
    const nnk_notes *notes = nnk_notes_of(q, node);
    if (!notes->channels || !notes->point || notes->point->bits != 8) continue;
    for (int64_t c = nnk_view_around(&node->shape, notes->axis).channels - 1; c >= 0; c--) {
      nnk_range all = notes->channels[c].range;
      if (fmax(-all.low, all.high) > reach * nnk_typical_size(&notes->channels[c])) return true;
    }
  }
  return false;
}

static nnk_status attempt(nnk_quantizer *q, nnk_trial_error *error) {
  NNK_TRY(nnk_equalize(q));
  NNK_TRY(nnk_make_points(q));
  NNK_TRY(nnk_set_plain_ranges(q));
  if (q->samples.count == 0) return NNK_OK;
  NNK_TRY(nnk_observe_points(q));
  nnk_choose_cautious_ranges(q);
  NNK_TRY(nnk_progress(q->env, "rounding weights", 0, 1, q->diag));
  return nnk_run_trial(q, q->trial_count, error);
}

// Some channels keep within a small range but for a few values hundreds of times as large. Whether
// those matter more than the rest shows only at the outputs.
static nnk_status try_reaches(nnk_quantizer *q, nnk_trial_error *error) {
  static const double reaches[] = {128, 64, 32, 16};
  if (q->options.ranges != NNK_RANGES_AUTO || !has_outliers(q, 2 * reaches[0])) return NNK_OK;
  double best = q->reach, least = error->total;
  for (size_t i = 0; i < NNK_COUNT(reaches) && error->total < 2 * least; i++) {
    restore(q);
    q->reach = reaches[i];
    NNK_TRY(attempt(q, error));
    nnk_log(q->env, NNK_LOG_DEBUG, "cutting channels at %g times their typical size gives %.2f dB",
            q->reach, -10 * log10(error->worst));
    if (error->total < 0.9 * least) {
      least = error->total;
      best = q->reach;
    }
  }
  if (best == q->reach) return NNK_OK;
  restore(q);
  q->reach = best;
  return attempt(q, error);
}

nnk_status nnk_best_attempt(nnk_quantizer *q, double goal, nnk_trial_error *error) {
  NNK_TRY(take_snapshot(q));
  q->reach = INFINITY;
  NNK_TRY(attempt(q, error));
  if (q->samples.count == 0) return NNK_OK;
  // Gains are the cheapest remedy, so they are taken until the goal is 3 dB behind.
  if (q->gains_declined && error->worst > goal / 2) {
    restore(q);
    q->gains_may_cost = true;
    NNK_TRY(attempt(q, error));
  }
  return error->worst > goal ? try_reaches(q, error) : NNK_OK;
}

// Wide activations never clip an unseen input, which the samples cannot show. So they win over a
// mix that misses its goal, unless they measure clearly worse.
nnk_status nnk_attempt_wide(nnk_quantizer *q, double goal, double budget, nnk_trial_error *error) {
  if (!q->target->has.int16_activations) return NNK_OK;
  size_t bytes = (size_t)q->points.count * sizeof(nnk_quant_point *);
  nnk_quant_point *const *mix = nnk_arena_copy(&q->arena, (const void *)q->points.items, bytes);
  if (!mix) return nnk_out_of_memory(q->diag);
  double asked = pow(10, -q->options.min_psnr / 10), reach = q->reach;
  double tolerable = error->mean <= asked ? fmin(3 * error->mean, asked) : 3 * error->mean;
  nnk_trial_error wide = {0};
  restore(q);
  q->options.precision = NNK_QUANT_INT16;
  q->reach = INFINITY;
  NNK_TRY(attempt(q, &wide));
  q->options.precision = NNK_QUANT_AUTO;
  if (q->arithmetic && wide.worst > goal) {  // it can widen the weights too
    NNK_TRY(nnk_measure_points(q, budget));
    NNK_TRY(nnk_widen_points(q, goal, &wide));
  }
  NNK_TRY(nnk_tighten_headroom(q, goal, budget, &wide));
  if (wide.mean <= tolerable) {
    *error = wide;
    return wide.worst > asked ? nnk_measure_points(q, 0) : NNK_OK;
  }
  restore(q);
  q->reach = reach;
  NNK_TRY(attempt(q, &wide));  // which makes the same points as before
  for (int64_t i = 0; i < q->points.count; i++) {
    nnk_quant_point *point = q->points.items[i];
    point->bits = mix[i]->bits;
    point->narrow = mix[i]->narrow;
    point->wide = mix[i]->wide;
    point->error = mix[i]->error;
  }
  return nnk_run_trial(q, q->trial_count, error);
}
