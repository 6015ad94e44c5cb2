// The ways of computing some nodes more exactly that a target's own arithmetic offers.
#include <math.h>

#include "quant/quantizer.h"

uint32_t nnk_remedy_hints(const nnk_quantizer *q, const nnk_node *node, uint32_t remedies) {
  uint32_t hints = 0;
  for (int i = 0; q->arithmetic && !node->keep_float && i < q->arithmetic->remedy_count; i++) {
    if (remedies >> i & 1) hints |= q->arithmetic->remedy(node, i);
  }
  return hints;
}

void nnk_apply_remedies(const nnk_quantizer *q, nnk_node *node) {
  uint32_t all = nnk_remedy_hints(q, node, UINT32_MAX);
  if (!all) return;
  nnk_remedy_choice chosen = nnk_notes_of(q, node)->remedy;
  uint32_t hints = chosen == NNK_REMEDY_ON ? all : 0;
  if (chosen == NNK_REMEDY_AUTO) hints = nnk_remedy_hints(q, node, q->remedies);
  node->hints |= hints | (hints ? NNK_HINT_REMEDY_ON : NNK_HINT_REMEDY_OFF);
}

static bool has_use(const nnk_quantizer *q, int remedy) {
  NNK_FOR_NODES(node, q->graph) {
    if (!nnk_notes_of(q, node)->remedy && nnk_remedy_hints(q, node, 1U << remedy)) return true;
  }
  return false;
}

static nnk_status try_remedy(nnk_quantizer *q, int remedy, double price, nnk_trial_error *error) {
  double before = 0, after = 0;
  nnk_trial_error with;
  NNK_TRY(nnk_time_trial(q, &before));
  q->remedies |= 1U << remedy;
  NNK_TRY(nnk_time_trial(q, &after));
  NNK_TRY(nnk_run_trial(q, &with));
  nnk_log(q->env, NNK_LOG_DEBUG, "remedy %d gains %.2f dB for %.2f times the time", remedy,
          10 * log10(error->worst / with.worst), after / before);
  if (nnk_is_worth(error->worst / with.worst, after / before, price)) {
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
    NNK_TRY(try_remedy(q, remedy, generous ? nnk_last_price(q, error) : NNK_THRIFTY_PRICE, error));
  }
  return NNK_OK;
}

nnk_status nnk_drop_remedies(nnk_quantizer *q, double goal, nnk_trial_error *error) {
  int count = q->arithmetic ? q->arithmetic->remedy_count : 0;
  for (int remedy = 0; remedy < count; remedy++) {
    if (!(q->remedies >> remedy & 1) || !has_use(q, remedy)) continue;
    double with = 0, without = 0;
    nnk_trial_error plain = *error;
    uint32_t taken = q->remedies;
    NNK_TRY(nnk_time_trial(q, &with));
    q->remedies &= ~(1U << remedy);
    NNK_TRY(nnk_time_trial(q, &without));
    if (without < with) NNK_TRY(nnk_run_trial(q, &plain));
    double loss = 10 * log10(plain.worst / error->worst);
    // Spare dB are not worth much time.
    bool is_spare = plain.worst <= goal && with > without * pow(1 + NNK_THRIFTY_PRICE / 5, loss);
    bool is_useless = loss < NNK_LEAST_GAIN && (plain.worst <= goal || error->worst > goal);
    if (without < with && (is_spare || is_useless)) {
      *error = plain;
    } else {
      q->remedies = taken;
    }
  }
  return NNK_OK;
}
