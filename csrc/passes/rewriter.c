// The edits that a pass makes to a graph.
#include <stdio.h>

#include "passes/match.h"

static bool is_new(const nnk_rewriter *rw, const nnk_node *node) {
  return node->id >= rw->first_new_id;
}

static bool is_data(const nnk_node *node) { return nnk_is_known(node) || nnk_is(node, dims); }

nnk_node *nnk_rounded(nnk_rewriter *rw, nnk_node *x, nnk_format grid) {
  if (!x || grid.dtype == NNK_NO_DTYPE || nnk_same_grid(nnk_grid_of(x), grid)) return x;
  if (!is_new(rw, x) || x->uses > 0 || nnk_has_grid(x) || is_data(x)) {
    return nnk_round_to(&rw->build, x, grid);
  }
  x->grid = grid;
  return x;
}

nnk_node *nnk_rebuild(nnk_rewriter *rw, const nnk_node *prototype) {
  nnk_origin in_hand = rw->build.origin;
  int first_id = rw->build.graph->id_count;
  rw->build.origin = prototype->origin;
  nnk_node *node = nnk_emit(&rw->build, prototype);
  if (node && node->id >= first_id) {
    node->keep_float = prototype->keep_float;
    node->hints = prototype->hints;
    if (prototype->weights.bits) node->weights = prototype->weights;
  }
  node = nnk_rounded(rw, node, prototype->grid);
  rw->build.origin = in_hand;
  return node;
}

nnk_node *nnk_rebuild_with(nnk_rewriter *rw, const nnk_node *node, int slot, nnk_node *input) {
  if (!node || !input) return NULL;
  nnk_node prototype = *node;
  prototype.inputs = nnk_arena_copy(rw->scratch, (const void *)node->inputs,
                                    (size_t)node->input_count * sizeof(nnk_node *));
  if (!prototype.inputs) return nnk_refuse(&rw->build, NNK_NO_MEMORY, "out of memory");
  prototype.inputs[slot] = input;
  return nnk_rebuild(rw, &prototype);
}

// Takes back the reads of `old`, and of every node that this leaves unread. Each of those points at
// `heir`, which is how the driver finds where its origin belongs.
static nnk_status retire(nnk_rewriter *rw, nnk_node *old, nnk_node *heir) {
  NNK_LIST(nnk_node *) unread = {0};
  for (nnk_node *node = old; node; node = unread.count ? unread.items[--unread.count] : NULL) {
    node->replacement = heir;
    for (int i = 0; i < node->input_count; i++) {
      nnk_node *input = node->inputs[i];
      while (input->replacement) input = input->replacement;
      if (--input->uses > 0 || is_data(input) || nnk_is(input, input)) continue;
      if (!NNK_PUSH(rw->scratch, &unread, input)) return nnk_out_of_memory(rw->build.diag);
    }
  }
  return NNK_OK;
}

static void pass_on_name(nnk_node *old, nnk_node *heir, bool is_only_reader) {
  if (!old->name || nnk_is(heir, input) || (heir->name && !is_only_reader)) return;
  heir->name = old->name;
  heir->gains = old->gains;
  heir->gain_axis = old->gain_axis;
  old->name = NULL;
}

nnk_status nnk_replace(nnk_rewriter *rw, nnk_node *old, nnk_node *replacement) {
  replacement = nnk_rounded(rw, replacement, old->grid);
  if (rw->build.status != NNK_OK) return rw->build.status;
  if (replacement == old) return NNK_OK;
  if (!replacement || replacement->dtype != old->dtype ||
      !nnk_shape_equal(&replacement->shape, &old->shape)) {
    if (replacement && !nnk_shape_is_static(&old->shape)) {
      return nnk_decline(rw, old, "the new form's symbolic sizes cannot be shown to be the same");
    }
    return nnk_fail_at(rw->build.diag, old, NNK_INTERNAL, "a rewrite changed its type or shape");
  }
  for (nnk_node *made = old->previous; made && is_new(rw, made); made = made->previous) {
    made->keep_float |= old->keep_float;
    made->hints |= old->hints;
  }
  int readers = old->uses;
  replacement->uses += readers;
  old->uses = 0;
  NNK_TRY(retire(rw, old, replacement));
  pass_on_name(old, replacement, replacement->uses == readers);
  rw->changed = true;
  return NNK_OK;
}

nnk_status nnk_decline(nnk_rewriter *rw, const nnk_node *node, const char *format, ...) {
  if (!rw->declined) return NNK_OK;
  char reason[512];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  const nnk_source *source = node->origin.count ? node->origin.sources[0] : NULL;
  if (source) {
    nnk_bytes_printf(rw->declined, "%s '%s': %s\n", source->op_type, source->name, reason);
  } else {
    nnk_bytes_printf(rw->declined, "%s: %s\n", node->op->name, reason);
  }
  return NNK_OK;
}
