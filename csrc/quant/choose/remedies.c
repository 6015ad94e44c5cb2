// What "auto" can do in a target's own arithmetic, besides widening: spend less of a 16-bit
// tensor's few levels on headroom, and take the target's remedies.
#include <math.h>

#include "quant/quantizer.h"

// Past what the samples reach, of a tensor whose rounding matters.
static const double least_headroom = 1.25;
// A remedy is worth this share of the time for each dB: before widening, and if that is not enough.
static const double thrifty_price = 0.05, generous_price = 0.3;
static const double least_gain = 0.5;  // dB

static bool can_tighten(const nnk_quantizer *q, const nnk_quant_point *point) {
  const nnk_notes *notes = nnk_notes_of(q, point->node);
  return !point->is_weights && point->bits == 16 && !nnk_choice_has_range(&notes->choice);
}

// Sets the `error` of each point that can be tightened, from the rounding that a layer gives it.
static nnk_status measure_wide_points(nnk_quantizer *q, double budget) {
  nnk_quant_point *saved = NNK_NEW(&q->arena, nnk_quant_point, q->points.count);
  if (!saved) return nnk_out_of_memory(q->diag);
  for (int64_t i = 0; i < q->points.count; i++) {
    nnk_quant_point *point = q->points.items[i];
    saved[i] = *point;
    point->bits = can_tighten(q, point) ? 8 : 32;  // which makes it a suspect
    point->narrow = point->wide;
    point->narrow.scale *= (float)INT16_MAX / (float)q->arithmetic->wide_levels;
  }
  nnk_status status = nnk_measure_points(q, budget);
  for (int64_t i = 0; i < q->points.count; i++) {
    q->points.items[i]->bits = saved[i].bits;
    q->points.items[i]->narrow = saved[i].narrow;
  }
  return status;
}

// Every point is brought down to one level of error, or as near as the least headroom allows.
static double error_at_level(const nnk_quantizer *q, double level, bool apply) {
  double total = 0;
  for (int64_t i = 0; i < q->points.count; i++) {
    nnk_quant_point *point = q->points.items[i];
    if (!can_tighten(q, point) || point->error <= 0) continue;
    nnk_range least = {point->seen.low * least_headroom, point->seen.high * least_headroom};
    double tightest = fmin(nnk_grid_over(least, 16).scale / point->wide.scale, 1);
    double factor = fmax(fmin(sqrt(level / point->error), 1), tightest);
    total += point->error * factor * factor;
    if (apply) point->wide.scale = nnk_usable_scale(point->wide.scale * factor);
  }
  return total;
}

static nnk_status try_level(nnk_quantizer *q, double level, nnk_trial_error *error) {
  nnk_format *roomy = NNK_NEW(&q->arena, nnk_format, q->points.count);
  if (!roomy) return nnk_out_of_memory(q->diag);
  for (int64_t i = 0; i < q->points.count; i++) roomy[i] = q->points.items[i]->wide;
  error_at_level(q, level, true);
  nnk_trial_error tight;
  NNK_TRY(nnk_run_trial(q, q->trial_count, &tight));
  double gain = 10 * log10(error->worst / tight.worst);
  nnk_log(q->env, NNK_LOG_DEBUG, "less headroom gains %.2f dB", gain);
  if (gain >= least_gain) *error = tight;
  for (int64_t i = 0; gain < least_gain && i < q->points.count; i++)
    q->points.items[i]->wide = roomy[i];
  return NNK_OK;
}

nnk_status nnk_tighten_headroom(nnk_quantizer *q, double goal, double budget,
                                nnk_trial_error *error) {
  if (!q->arithmetic || error->worst <= goal) return NNK_OK;
  NNK_TRY(measure_wide_points(q, budget));
  double now = error_at_level(q, INFINITY, false), least = error_at_level(q, 0, false);
  if (now - least < 0.05 * error->total) return NNK_OK;
  // With the goal out of reach, the last tenth of what can be gained is left for headroom.
  double excess = error->total * (1 - 0.9 * goal / error->worst);
  double wanted = fmax(now - excess, least + 0.1 * (error->total - now + least));
  double low = 1e-30, high = 1;
  for (int round = 0; round < 30; round++) {
    double level = sqrt(low * high);
    if (error_at_level(q, level, false) > wanted) {
      high = level;
    } else {
      low = level;
    }
  }
  return try_level(q, low, error);
}

static bool has_use(const nnk_quantizer *q, int remedy) {
  NNK_FOR_NODES(node, q->graph) {
    if (!node->keep_float && q->arithmetic->remedy(node, remedy)) return true;
  }
  return false;
}

static nnk_status try_remedy(nnk_quantizer *q, int remedy, double price, nnk_trial_error *error) {
  double before = 0, after = 0;
  nnk_trial_error with;
  NNK_TRY(nnk_time_trial(q, &before));
  q->remedies |= 1U << remedy;
  NNK_TRY(nnk_time_trial(q, &after));
  NNK_TRY(nnk_run_trial(q, q->trial_count, &with));
  double gain = 10 * log10(error->worst / with.worst);
  nnk_log(q->env, NNK_LOG_DEBUG, "remedy %d gains %.2f dB for %.2f times the time", remedy, gain,
          after / before);
  if (gain >= least_gain && after <= before * pow(1 + price, gain)) {
    *error = with;
  } else {
    q->remedies &= ~(1U << remedy);
  }
  return NNK_OK;
}

nnk_status nnk_try_remedies(nnk_quantizer *q, double goal, bool generous, nnk_trial_error *error) {
  int count = q->arithmetic ? q->arithmetic->remedy_count : 0;
  for (int remedy = 0; remedy < count && error->worst > goal; remedy++) {
    NNK_TRY(nnk_progress(q->env, "trying remedies", remedy, count, q->diag));
    if ((q->remedies >> remedy & 1) || !has_use(q, remedy)) continue;
    NNK_TRY(try_remedy(q, remedy, generous ? generous_price : thrifty_price, error));
  }
  return NNK_OK;
}

nnk_status nnk_drop_remedies(nnk_quantizer *q, double goal, nnk_trial_error *error) {
  int count = q->arithmetic ? q->arithmetic->remedy_count : 0;
  for (int remedy = 0; remedy < count; remedy++) {
    if (!(q->arithmetic->first_remedies >> remedy & 1) || !has_use(q, remedy)) continue;
    double with = 0, without = 0;
    nnk_trial_error plain = *error;
    uint32_t taken = q->remedies;
    NNK_TRY(nnk_time_trial(q, &with));
    q->remedies &= ~(1U << remedy);
    NNK_TRY(nnk_time_trial(q, &without));
    if (without < with) NNK_TRY(nnk_run_trial(q, q->trial_count, &plain));
    double loss = 10 * log10(plain.worst / error->worst);
    if (without < with && loss < least_gain && (plain.worst <= goal || error->worst > goal)) {
      *error = plain;
    } else {
      q->remedies = taken;
    }
  }
  return NNK_OK;
}
