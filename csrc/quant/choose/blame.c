// How much of the output error each point causes. Rounding errors are close to independent, so each
// is measured with everything else in float, and they add up. Where the budget does not allow a
// run for every point, neighbours are measured together, and the worst of those groups are halved.
#include <math.h>

#include "quant/quantizer.h"

enum { LEAST_RUNS = 12 };

static const double work_of_compiling_a_point = 5e6;

typedef struct group {
  nnk_quant_point *const *points;
  int64_t count;
  double error;
} group;

bool nnk_is_suspect(const nnk_quantizer *q, const nnk_quant_point *point) {
  if (!point->is_weights && nnk_notes_of(q, point->node)->given.dtype != NNK_NO_DTYPE) return false;
  return point->bits == 8 || (point->bits == 16 && !point->is_weights &&
                              nnk_choice_has_range(&nnk_notes_of(q, point->node)->choice));
}

// The points of a group share its error equally. `bits` has each point's own, by its index.
static nnk_status measure_group(nnk_quantizer *q, group *g, const int *bits, int64_t samples) {
  nnk_trial_error error;
  for (int64_t i = 0; i < g->count; i++) g->points[i]->bits = bits[g->points[i]->index];
  NNK_TRY(nnk_run_plain_trial(q, samples, &error));
  g->error = error.total;
  for (int64_t i = 0; i < g->count; i++) {
    g->points[i]->bits = 32;
    g->points[i]->error = g->error / (double)g->count;
  }
  return NNK_OK;
}

static group *worst_divisible(group *groups, int64_t count) {
  group *worst = NULL;
  for (int64_t i = 0; i < count; i++) {
    if (groups[i].count > 1 && (!worst || groups[i].error > worst->error)) worst = &groups[i];
  }
  return worst;
}

static nnk_status measure_all(nnk_quantizer *q, nnk_quant_point *const *suspects, int64_t count,
                              const int *bits, double budget) {
  double compiling = work_of_compiling_a_point * (double)q->points.count;
  int64_t runs = (int64_t)fmin(fmax(budget / (q->work + compiling), LEAST_RUNS), (double)count);
  double affordable = (budget / (double)runs - compiling) / q->work;
  int64_t samples = (int64_t)fmin(fmax(affordable, 1), (double)q->trial_count);
  int64_t group_count = runs == count ? count : runs / 3, run = 0;
  group *groups = NNK_NEW(&q->arena, group, runs);
  if (!groups) return nnk_out_of_memory(q->diag);
  for (; run < group_count; run++) {
    int64_t begin = count * run / group_count, end = count * (run + 1) / group_count;
    groups[run] = (group){suspects + begin, end - begin};
    NNK_TRY(nnk_progress(q->env, "measuring layers", run, runs, q->diag));
    NNK_TRY(measure_group(q, &groups[run], bits, samples));
  }
  for (; run + 2 <= runs; run += 2) {
    group *first = worst_divisible(groups, group_count), *second = &groups[group_count++];
    if (!first) break;
    *second = (group){first->points + first->count / 2, first->count - first->count / 2};
    first->count /= 2;
    NNK_TRY(nnk_progress(q->env, "measuring layers", run, runs, q->diag));
    NNK_TRY(measure_group(q, first, bits, samples));
    NNK_TRY(measure_group(q, second, bits, samples));
  }
  return NNK_OK;
}

nnk_status nnk_measure_points(nnk_quantizer *q, double budget) {
  nnk_quant_point **suspects = NNK_NEW(&q->arena, nnk_quant_point *, q->points.count);
  int *bits = NNK_NEW(&q->arena, int, q->points.count);
  if (!suspects || !bits) return nnk_out_of_memory(q->diag);
  int64_t count = 0;
  for (int64_t i = 0; i < q->points.count; i++) {
    nnk_quant_point *point = q->points.items[i];
    if (nnk_is_suspect(q, point)) suspects[count++] = point;
    bits[i] = point->bits;
    point->bits = 32;
  }
  if (count > 0) NNK_TRY(measure_all(q, suspects, count, bits, budget));
  for (int64_t i = 0; i < q->points.count; i++) q->points.items[i]->bits = bits[i];
  return NNK_OK;
}
