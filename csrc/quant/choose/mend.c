// Bringing the error of an attempt down to the goal, by the cheapest means first.
#include "quant/quantizer.h"

// The work, in MACs, that finding the points at fault may take: to mend them, or only to trim the
// headroom of a precision that the caller has named.
static const double mending_budget = 2e11, trimming_budget = 2e10;

// The points were measured on the samples that fared worst then. Others may do so now.
static void forget_errors(const nnk_quantizer *q) {
  for (int64_t i = 0; i < q->points.count; i++) q->points.items[i]->measured_bits = 0;
}

// The first pass goes from 8 bits to 16. The others also look at what has 16, and the last measures
// everything anew.
static nnk_status mend_points(nnk_quantizer *q, double goal, nnk_trial_error *error) {
  enum { MOST_PASSES = 3 };
  bool changed = true;
  for (int pass = 0; pass < MOST_PASSES && error->worst > goal; pass++) {
    if (pass == MOST_PASSES - 1) forget_errors(q);
    NNK_TRY(nnk_measure_points(q, pass > 0, mending_budget / (pass > 0 ? 2 : 1)));
    NNK_TRY(nnk_tighten_headroom(q, goal, error));
    if (pass == 1) NNK_TRY(nnk_try_remedies(q, goal, false, error));
    if (error->worst > goal) NNK_TRY(nnk_widen_points(q, goal, pass > 0, &changed, error));
  }
  uint32_t taken = q->remedies;
  NNK_TRY(nnk_try_remedies(q, goal, true, error));
  // What a remedy takes away may have hidden what widening gains.
  if (q->remedies == taken || error->worst <= goal) return NNK_OK;
  return nnk_widen_points(q, goal, true, &changed, error);
}

nnk_status nnk_mend(nnk_quantizer *q, double goal, nnk_trial_error *error) {
  if (error->worst <= goal) return NNK_OK;
  if (q->options.precision == NNK_QUANT_AUTO) {
    NNK_TRY(nnk_try_remedies(q, goal, false, error));
    return mend_points(q, goal, error);
  }
  if (!q->arithmetic) return NNK_OK;
  NNK_TRY(nnk_measure_points(q, true, trimming_budget));
  NNK_TRY(nnk_tighten_headroom(q, goal, error));
  return q->options.precision == NNK_QUANT_INT16 ? nnk_try_remedies(q, goal, true, error) : NNK_OK;
}
