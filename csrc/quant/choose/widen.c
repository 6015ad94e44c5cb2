// "auto": a greedy knapsack over the points, by measured error for each cycle that widening costs.
#include <math.h>

#include "base/sort.h"
#include "quant/quantizer.h"

enum { MOST_TIMED_POINTS = 64, MOST_ROUNDS = 6 };

// The share of the MACs that may go to a vendor's CPU.
static const double most_on_host = 0.015;

typedef NNK_LIST(nnk_quant_point *) point_list;

typedef struct candidate {
  nnk_quant_point *point;
  int from, to;           // its bits; the same if it cannot be widened
  double cycles;          // that widening it adds
  point_list exclusions;  // the target cannot have both at 16 bits
  point_list weights;     // of the layers that it would turn to float
} candidate;

typedef struct knapsack {
  nnk_quantizer *q;
  candidate *items;  // most error first
  int64_t count;
} knapsack;

// Past 16 bits a tensor is not rounded. Where that would send layers to a vendor's CPU, they read
// it in two parts instead.
static int next_bits(const nnk_quantizer *q, const nnk_quant_point *point) {
  if (point->chosen || point->bits > 16 || point->measured_bits != point->bits) return point->bits;
  if (point->is_weights) return 16;
  bool is_heavy = point->read_by_weights && point->macs > most_on_host * q->macs / 100;
  if (point->bits == 8 && !point->narrow_only) return q->target->has.int16_activations ? 16 : 8;
  if (q->arithmetic && is_heavy && !point->narrow_only) return 24;
  return nnk_choice_has_range(&nnk_notes_of(q, point->node)->choice) ? point->bits : 32;
}

static int by_falling_error(const void *a, const void *b) {
  const nnk_quant_point *x = ((const candidate *)a)->point, *y = ((const candidate *)b)->point;
  if (nnk_error_of(x) != nnk_error_of(y)) return nnk_error_of(x) < nnk_error_of(y) ? 1 : -1;
  return 2 * (x->node->id - y->node->id) + x->is_weights - y->is_weights;
}

static nnk_status exclude(nnk_quantizer *q, candidate *item, nnk_quant_point *other,
                          bool alone_is_fine) {
  if (item->to != 16 || item->from != 8) return NNK_OK;
  if (!alone_is_fine) item->to = 8;
  if (nnk_target_multiplies(q->target, 16, 16)) return NNK_OK;
  bool is_settled = other->bits == 16 && (other->chosen || other->measured_bits != 8);
  if (other == item->point || is_settled) item->to = 8;
  return NNK_PUSH(&q->arena, &item->exclusions, other) ? NNK_OK : nnk_out_of_memory(q->diag);
}

static nnk_status list_candidates(knapsack *k) {
  nnk_quantizer *q = k->q;
  k->count = q->points.count;
  k->items = NNK_NEW(&q->arena, candidate, k->count);
  if (!k->items) return nnk_out_of_memory(q->diag);
  for (int64_t i = 0; i < k->count; i++) {
    nnk_quant_point *point = q->points.items[i];
    k->items[i] = (candidate){.point = point, .from = point->bits, .to = next_bits(q, point)};
  }
  NNK_FOR_NODES(node, q->graph) {
    nnk_quant_point *operands[2] = {0};
    if (nnk_is_layer(node)) nnk_operand_points(q, node, operands);
    nnk_quant_point *x = operands[0], *w = operands[1];
    if (!x || !w) continue;
    candidate *item = &k->items[x->index];
    NNK_TRY(exclude(q, item, w, nnk_target_multiplies(q->target, 16, 8)));
    NNK_TRY(exclude(q, &k->items[w->index], x, nnk_target_multiplies(q->target, 8, 16)));
    bool frees = item->to == 32 && w->is_weights && !w->chosen && !nnk_shares_weights(node);
    if (frees && !NNK_PUSH(&q->arena, &item->weights, w)) return nnk_out_of_memory(q->diag);
  }
  nnk_sort(k->items, (size_t)k->count, sizeof *k->items, by_falling_error);
  return NNK_OK;
}

// Times the points that matter most; the rest are taken to cost what those do on average.
static nnk_status price_candidates(const knapsack *k, double base) {
  double total = 0;
  int64_t timed = 0, most = nnk_clamp(10000 / k->count, 4, MOST_TIMED_POINTS);
  for (int64_t i = 0; i < k->count; i++) {
    candidate *item = &k->items[i];
    if (item->to == item->from) continue;
    if (timed == most) {
      item->cycles = total / (double)timed;
      continue;
    }
    NNK_TRY(nnk_progress(k->q->env, "pricing layers", timed, nnk_min(most, k->count), k->q->diag));
    item->point->bits = item->to;
    NNK_TRY(nnk_time_trial(k->q, &item->cycles));
    item->point->bits = item->from;
    item->cycles = fmax(item->cycles - base, 0) + base / 500 + 1;  // nothing is quite free
    total += item->cycles;
    timed++;
  }
  return NNK_OK;
}

// On unseen inputs, 8-bit activations also clip.
static double feared_error(const nnk_quant_point *point) {
  return point->error * (!point->is_weights && point->measured_bits == 8 ? 2 : 1);
}

static double present_error(const nnk_quant_point *point) {
  return point->bits == point->measured_bits ? feared_error(point) : 0;
}

static bool has_room_on_host(const knapsack *k, const candidate *item) {
  if (!k->q->arithmetic || item->to != 32 || item->point->macs == 0) return true;
  double macs = item->point->macs;
  for (int64_t i = 0; i < k->count; i++)
    macs += k->items[i].point->bits == 32 ? k->items[i].point->macs : 0;
  return macs <= most_on_host * k->q->macs;
}

// The error that widening takes away, less that of the points that must be narrowed for it.
static double gain_of(const knapsack *k, const candidate *item) {
  if (item->to == item->from || item->point->bits != item->from || !has_room_on_host(k, item))
    return 0;
  double gain = present_error(item->point);
  for (int64_t i = 0; i < item->exclusions.count; i++) {
    if (item->exclusions.items[i]->bits == 16) gain -= feared_error(item->exclusions.items[i]);
  }
  for (int64_t i = 0; i < item->weights.count; i++) gain += present_error(item->weights.items[i]);
  return gain;
}

static void widen(const candidate *item) {
  for (int64_t i = 0; i < item->exclusions.count; i++) {
    if (item->exclusions.items[i]->bits == 16) item->exclusions.items[i]->bits = 8;
  }
  for (int64_t i = 0; i < item->weights.count; i++) item->weights.items[i]->bits = 32;
  item->point->bits = item->to;
}

static double predicted_error(const knapsack *k) {
  double error = 0;
  for (int64_t i = 0; i < k->count; i++) error += present_error(k->items[i].point);
  return error;
}

// Error beyond what is `needed` counts for nothing, so a cheap last step beats a thorough one.
static const candidate *best_candidate(const knapsack *k, double needed, double least_gain) {
  const candidate *best = NULL;
  double most = 0;
  for (int64_t i = 0; i < k->count; i++) {
    double gain = gain_of(k, &k->items[i]);
    if (gain <= least_gain || fmin(gain, needed) / k->items[i].cycles <= most) continue;
    best = &k->items[i];
    most = fmin(gain, needed) / best->cycles;
  }
  return best;
}

// Brings the predicted error down to `goal`, or as far as is worthwhile. Returns whether anything
// changed.
static bool widen_to(const knapsack *k, double goal) {
  double error = predicted_error(k);
  bool changed = false;
  while (error > goal) {
    const candidate *best = best_candidate(k, error - goal, error / (20 * (double)k->count));
    if (!best) return changed;
    widen(best);
    error = predicted_error(k);
    changed = true;
  }
  for (int64_t i = k->count - 1; i >= 0; i--) {  // later steps may have made earlier ones needless
    const candidate *item = &k->items[i];
    nnk_quant_point *point = item->point;
    if (point->bits != item->to || item->to == item->from || item->weights.count > 0 ||
        error + feared_error(point) > goal) {
      continue;
    }
    point->bits = item->from;
    error += feared_error(point);
  }
  return changed;
}

// The precisions after the last round that was worth its time.
typedef struct checkpoint {
  int *bits;  // by candidate
  double cycles;
  nnk_trial_error error;
} checkpoint;

static void save(const knapsack *k, double cycles, const nnk_trial_error *error, checkpoint *kept) {
  for (int64_t i = 0; i < k->count; i++) kept->bits[i] = k->items[i].point->bits;
  kept->cycles = cycles;
  kept->error = *error;
}

// Going past 16 bits is dear.
static bool is_progress(const knapsack *k, const checkpoint *kept, const nnk_trial_error *error,
                        double cycles) {
  return nnk_is_worth(kept->error.worst / error->worst, cycles / kept->cycles,
                      nnk_last_price(k->q, &kept->error));
}

// The prediction is rough, so each round is measured. It goes 6 dB, or further while that leaves
// the points' own errors above the goal. It is time to stop when those explain little of the rest.
nnk_status nnk_widen_points(nnk_quantizer *q, double goal, bool wary, bool *changed,
                            nnk_trial_error *error) {
  knapsack k = {.q = q};
  checkpoint kept = {NNK_NEW(&q->arena, int, q->points.count)};
  if (!kept.bits) return nnk_out_of_memory(q->diag);
  double cycles = 0;
  *changed = false;
  NNK_TRY(list_candidates(&k));
  NNK_TRY(nnk_time_trial(q, &cycles));
  NNK_TRY(price_candidates(&k, cycles));
  save(&k, cycles, error, &kept);
  for (int round = 0; round < MOST_ROUNDS && error->worst > goal; round++) {
    NNK_TRY(nnk_progress(q->env, "choosing precisions", round, MOST_ROUNDS, q->diag));
    double predicted = predicted_error(&k), share = goal / error->worst * (0.95 - 0.08 * round);
    double aim = fmax(predicted * share, fmin(predicted / 4, 4 * error->total * share));
    if (predicted < error->total / 10) break;
    if (!widen_to(&k, round < MOST_ROUNDS / 2 ? aim : predicted * share)) break;
    NNK_TRY(nnk_run_trial(q, error));
    NNK_TRY(nnk_time_trial(q, &cycles));
    nnk_log(q->env, NNK_LOG_DEBUG, "after widening: %.2f dB in %.0f cycles",
            nnk_decibels(error->worst), cycles);
    if (wary && error->worst > goal && !is_progress(&k, &kept, error, cycles)) continue;
    save(&k, cycles, error, &kept);
    *changed = true;
  }
  for (int64_t i = 0; i < k.count; i++) k.items[i].point->bits = kept.bits[i];
  *error = kept.error;
  return NNK_OK;
}
