// Reading and setting a target's figures by name.
#include <math.h>
#include <string.h>

#include "target/target.h"

static const nnk_figure FIGURES[] = {
#define X(name, type, least, most, meaning) \
  {#name, meaning, NNK_FIGURE_##type, least, most, offsetof(nnk_figures, name)},
    NNK_TARGET_FIGURES(X)
#undef X
};

const nnk_figure *nnk_figure_at(size_t index) {
  return index < NNK_COUNT(FIGURES) ? &FIGURES[index] : NULL;
}

const nnk_figure *nnk_figure_named(const char *name) {
  for (size_t i = 0; i < NNK_COUNT(FIGURES); i++)
    if (!strcmp(FIGURES[i].name, name)) return &FIGURES[i];
  return NULL;
}

double nnk_figure_value(const nnk_target *target, const nnk_figure *figure) {
  const void *place = (const char *)&target->has + figure->offset;
  return figure->type == NNK_FIGURE_REAL ? *(const double *)place : (double)*(const int64_t *)place;
}

static nnk_status check(const nnk_target *target, const nnk_figure *figure, double value,
                        nnk_diag *diag) {
  bool whole = figure->type != NNK_FIGURE_REAL;
  if (value >= figure->least && value <= figure->most && (!whole || value == floor(value)))
    return NNK_OK;
  return nnk_fail(
      diag, NNK_BAD_INPUT, "target '%s': %s is %.10g, but must be a %snumber from %.10g to %.10g",
      target->name, figure->name, value, whole ? "whole " : "", figure->least, figure->most);
}

nnk_status nnk_figure_set(nnk_target *target, const char *name, double value, nnk_diag *diag) {
  const nnk_figure *figure = nnk_figure_named(name);
  if (!figure)
    return nnk_fail(diag, NNK_BAD_INPUT,
                    "target '%s': there is no figure '%s'; docs/targets.md lists them",
                    target->name, name);
  NNK_TRY(check(target, figure, value, diag));
  void *place = (char *)&target->has + figure->offset;
  if (figure->type == NNK_FIGURE_REAL)
    *(double *)place = value;
  else
    *(int64_t *)place = (int64_t)value;
  return NNK_OK;
}

nnk_status nnk_target_verify(const nnk_target *target, nnk_diag *diag) {
  for (size_t i = 0; i < NNK_COUNT(FIGURES); i++)
    NNK_TRY(check(target, &FIGURES[i], nnk_figure_value(target, &FIGURES[i]), diag));
  return NNK_OK;
}
