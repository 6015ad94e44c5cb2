// "auto": a greedy knapsack over the points, by measured error for each cycle that widening costs.
#include <math.h>
#include <stdlib.h>

#include "quant/quantizer.h"

enum { MOST_TIMED_POINTS = 64, MOST_ROUNDS = 8 };

typedef struct candidate {
  nnk_quant_point *point;
  double cycles;                           // that widening it adds
  bool barred;                             // the target cannot have it wide
  NNK_LIST(nnk_quant_point *) exclusions;  // the target cannot have both wide
} candidate;

typedef struct knapsack {
  nnk_quantizer *q;
  candidate *items;  // most error first
  int64_t count;
} knapsack;

static int by_falling_error(const void *a, const void *b) {
  const nnk_quant_point *x = ((const candidate *)a)->point, *y = ((const candidate *)b)->point;
  if (x->error != y->error) return x->error < y->error ? 1 : -1;
  return 2 * (x->node->id - y->node->id) + x->is_weights - y->is_weights;
}

static nnk_status exclude(nnk_quantizer *q, candidate *item, nnk_quant_point *other,
                          bool alone_is_fine) {
  item->barred |= !alone_is_fine;
  if (nnk_target_multiplies(q->target, 16, 16)) return NNK_OK;
  item->barred |= other == item->point || (other->fixed && other->bits == 16);
  return NNK_PUSH(&q->arena, &item->exclusions, other) ? NNK_OK : nnk_out_of_memory(q->diag);
}

static nnk_status list_candidates(knapsack *k) {
  nnk_quantizer *q = k->q;
  k->count = q->points.count;
  k->items = NNK_NEW(&q->arena, candidate, k->count);
  if (!k->items) return nnk_out_of_memory(q->diag);
  for (int64_t i = 0; i < k->count; i++) {
    nnk_quant_point *point = q->points.items[i];
    if (!point->is_weights) point->error *= 2;  // on unseen inputs, activations also clip
    bool possible = point->is_weights || q->target->has.int16_activations;
    k->items[i] = (candidate){.point = point, .barred = point->fixed || !possible};
  }
  NNK_FOR_NODES(node, q->graph) {
    nnk_quant_point *operands[2] = {0};
    if (nnk_is_layer(node)) nnk_operand_points(q, node, operands);
    nnk_quant_point *x = operands[0], *w = operands[1];
    if (!x || !w) continue;
    NNK_TRY(exclude(q, &k->items[x->index], w, nnk_target_multiplies(q->target, 16, 8)));
    NNK_TRY(exclude(q, &k->items[w->index], x, nnk_target_multiplies(q->target, 8, 16)));
  }
  qsort(k->items, (size_t)k->count, sizeof *k->items, by_falling_error);
  return NNK_OK;
}

// Times the points that matter most; the rest are taken to cost what those do on average.
static nnk_status price_candidates(const knapsack *k) {
  double base = 0, total = 0;
  int64_t timed = 0, most = nnk_clamp(20000 / k->count, 4, MOST_TIMED_POINTS);
  NNK_TRY(nnk_time_trial(k->q, &base));
  for (int64_t i = 0; i < k->count; i++) {
    candidate *item = &k->items[i];
    if (item->barred) continue;
    if (timed == most) {
      item->cycles = total / (double)timed;
      continue;
    }
    NNK_TRY(nnk_progress(k->q->env, "pricing layers", timed, nnk_min(most, k->count), k->q->diag));
    item->point->bits = 16;
    NNK_TRY(nnk_time_trial(k->q, &item->cycles));
    item->point->bits = 8;
    item->cycles = fmax(item->cycles - base, 0) + base / 500 + 1;  // nothing is quite free
    total += item->cycles;
    timed++;
  }
  return NNK_OK;
}

// The error that widening takes away, less that of the points that must be narrowed for it.
static double gain_of(const candidate *item) {
  if (item->barred || item->point->bits != 8) return 0;
  double gain = item->point->error;
  for (int64_t i = 0; i < item->exclusions.count; i++) {
    if (item->exclusions.items[i]->bits == 16) gain -= item->exclusions.items[i]->error;
  }
  return gain;
}

static void widen(const candidate *item) {
  for (int64_t i = 0; i < item->exclusions.count; i++) {
    if (item->exclusions.items[i]->bits == 16) item->exclusions.items[i]->bits = 8;
  }
  item->point->bits = 16;
}

static double predicted_error(const knapsack *k) {
  double error = 0;
  for (int64_t i = 0; i < k->count; i++) {
    if (k->items[i].point->bits == 8) error += k->items[i].point->error;
  }
  return error;
}

// Error beyond what is `needed` counts for nothing, so a cheap last step beats a thorough one.
static const candidate *best_candidate(const knapsack *k, double needed, double least_gain) {
  const candidate *best = NULL;
  double most = 0;
  for (int64_t i = 0; i < k->count; i++) {
    double gain = gain_of(&k->items[i]);
    if (gain <= least_gain || fmin(gain, needed) / k->items[i].cycles <= most) continue;
    best = &k->items[i];
    most = fmin(gain, needed) / best->cycles;
  }
  return best;
}

// Brings the predicted error down by the factor `share`, or as far as is worthwhile. Returns
// whether anything changed.
static bool widen_by(const knapsack *k, double share) {
  double error = predicted_error(k), goal = error * share;
  bool changed = false;
  while (error > goal) {
    const candidate *best = best_candidate(k, error - goal, error / (20 * (double)k->count));
    if (!best) return changed;
    error -= gain_of(best);
    widen(best);
    changed = true;
  }
  for (int64_t i = k->count - 1; i >= 0; i--) {  // later steps may have made earlier ones needless
    nnk_quant_point *point = k->items[i].point;
    if (point->fixed || point->bits != 16 || error + point->error > goal) continue;
    point->bits = 8;
    error += point->error;
  }
  return changed;
}

// With the goal out of reach, even an activation that loses nothing on the samples gains headroom.
static void widen_the_rest(const knapsack *k) {
  for (int64_t i = 0; i < k->count; i++) {
    const candidate *item = &k->items[i];
    bool possible = !item->barred && !item->point->is_weights;
    for (int64_t j = 0; j < item->exclusions.count; j++) {
      possible &= item->exclusions.items[j]->bits != 16;
    }
    if (possible) widen(item);
  }
}

nnk_status nnk_widen_points(nnk_quantizer *q, double goal, nnk_trial_error *error) {
  knapsack k = {.q = q};
  NNK_TRY(list_candidates(&k));
  NNK_TRY(price_candidates(&k));
  // The prediction is rough, so each round is measured, and goes at most 6 dB.
  for (int round = 0; round < MOST_ROUNDS && error->worst > goal; round++) {
    NNK_TRY(nnk_progress(q->env, "choosing precisions", round, MOST_ROUNDS, q->diag));
    double share = goal / error->worst * (1 - 0.05 * (round + 1));
    if (!widen_by(&k, round < MOST_ROUNDS / 2 ? fmax(share, 0.25) : share)) break;
    NNK_TRY(nnk_run_trial(q, q->trial_count, error));
    nnk_log(q->env, NNK_LOG_DEBUG, "after widening: %.2f dB", -10 * log10(error->worst));
  }
  if (error->worst <= goal) return NNK_OK;
  widen_the_rest(&k);
  return nnk_run_trial(q, q->trial_count, error);
}
