// Targets behind the public handle.
#include <math.h>

#include "compiler/compiler.h"

typedef struct owned_target {
  nnk_target target;  // first, so that the handle points at both
  nnk_allocator allocator;
} owned_target;

nnk_status nnk_target_create(const char *name, const nnk_env *env, nnk_target **target,
                             nnk_diag *diag) {
  *target = NULL;
  nnk_env ours;
  NNK_TRY(NNK_READ_OPTIONS(nnk_env, &ours, env, diag));
  owned_target made = {.allocator = nnk_allocator_of(&ours)};
  NNK_TRY(nnk_builtin_target(name, &made.target, diag));
  owned_target *owned = nnk_allocate(made.allocator, sizeof *owned);
  if (!owned) return nnk_out_of_memory(diag);
  *owned = made;
  *target = &owned->target;
  return NNK_OK;
}

void nnk_target_release(nnk_target *target) {
  if (target) nnk_release(((owned_target *)target)->allocator, target);
}

nnk_status nnk_target_set(nnk_target *target, const char *figure, double value, nnk_diag *diag) {
  return nnk_figure_set(target, figure, value, diag);
}

double nnk_target_get(const nnk_target *target, const char *figure) {
  const nnk_figure *found = nnk_figure_named(figure);
  return found ? nnk_figure_value(target, found) : NAN;
}

nnk_status nnk_resolve_target(const nnk_target *given, nnk_target *target, nnk_diag *diag) {
  if (!given) return nnk_builtin_target("cpu", target, diag);
  *target = *given;
  return nnk_target_verify(target, diag);
}
