// f(move(x), y) => move(f(x, y')), where the moves are reshapes and transposes. That brings a clamp
// or a bias next to its layer, or two maps together, and lets opposite transposes meet.
#include "passes/affine.h"
#include "passes/chain.h"

// A constant is repeated to fit a layer's axes, as a bias is under a pixel shuffle, up to this.
enum { MAX_SPREAD_ELEMENTS = 1 << 14 };

static bool can_join_source(const nnk_node *map, const nnk_chain *chain) {
  return chain->is_private && nnk_is_private(chain->source) &&
         chain->source->keep_float == map->keep_float;
}

static bool fuses_above(const nnk_node *map, int slot, const nnk_chain *chain) {
  nnk_node *source = chain->source;
  if (source->input_count == 0) return false;
  if (chain->length == 1 && nnk_is(chain->moves[0], transpose)) return true;
  if (!can_join_source(map, chain)) return false;
  if (nnk_is(source, map) || nnk_is(source, normalize)) return true;  // which ends in a map
  if (nnk_is_clamp(map)) return nnk_bounds_of(source) != NULL;
  return nnk_affine_operand(map) == slot && nnk_has_free_weights(source) &&
         nnk_is_unbounded(*nnk_bounds_of(source));
}

static bool ends_layer(const nnk_node *map, int slot, const nnk_chain *chain) {
  (void)slot;
  return nnk_bounds_of(chain->source) && can_join_source(map, chain);
}

// Whether an operand that is broadcast against the chain's value can be against its source too.
static bool can_move_back(const nnk_chain *chain, const nnk_node *x) {
  const nnk_shape *whole = &chain->moves[0]->shape;
  bool is_constant = nnk_is(x, constant) && !nnk_has_grid(x);
  bool may_spread = is_constant && nnk_bounds_of(chain->source);
  if (nnk_covers(&x->shape, whole) && !is_constant) return false;
  int64_t axes = nnk_long_axes(&x->shape, whole->rank);
  for (int i = 0; i < chain->length; i++) {
    nnk_axis_match match = nnk_trace_axes(chain->moves[i], axes);
    nnk_shape spread = nnk_only_axes(chain->moves[i]->shape, match.result);
    if (match.result != axes && !(may_spread && nnk_shape_is_static(&spread) &&
                                  nnk_shape_elements(&spread) <= MAX_SPREAD_ELEMENTS)) {
      return false;
    }
    axes = match.input;
  }
  return true;
}

static nnk_node *undo_move(nnk_builder *b, const nnk_node *move, nnk_node *x) {
  if (!x) return NULL;
  int64_t axes = nnk_long_axes(&x->shape, move->shape.rank);
  nnk_axis_match match = nnk_trace_axes(move, axes);
  nnk_shape spread = nnk_only_axes(move->shape, match.result);
  x = match.result == axes ? nnk_reshape(b, x, &spread)
                           : nnk_materialize(b, nnk_expand(b, x, &spread));
  if (nnk_is(move, reshape)) {
    nnk_shape before = nnk_only_axes(move->inputs[0]->shape, match.input);
    return nnk_reshape(b, x, &before);
  }
  int64_t inverse[NNK_MAX_RANK] = {0};
  for (int axis = 0; axis < move->shape.rank; axis++)
    inverse[move->attrs.transpose.order[axis]] = axis;
  return nnk_transpose(b, x, inverse);
}

// The operand's own source if it was moved as the chain's was, or NULL.
static nnk_node *parallel_source(const nnk_chain *chain, nnk_node *x) {
  nnk_chain own = nnk_chain_to(x);
  return nnk_same_moves(chain, &own) ? own.source : NULL;
}

static bool can_hoist(const nnk_node *map, const nnk_chain *chain) {
  for (int i = 0; i < map->input_count; i++) {
    nnk_node *x = map->inputs[i];
    if (!parallel_source(chain, x) && !can_move_back(chain, x)) return false;
  }
  return true;
}

static nnk_status hoist(nnk_rewriter *rw, nnk_node *map, const nnk_chain *chain) {
  nnk_node *operands[NNK_EXPR_MAX_OPERANDS];
  for (int i = 0; i < map->input_count; i++) {
    nnk_node *source = parallel_source(chain, map->inputs[i]), *x = map->inputs[i];
    for (int k = 0; !source && k < chain->length; k++)
      x = undo_move(&rw->build, chain->moves[k], x);
    operands[i] = source ? source : x;
  }
  nnk_node *hoisted = nnk_expression(&rw->build, map->expr, operands, map->dtype);
  return nnk_replace(rw, map, nnk_replay(rw, chain, nnk_rounded(rw, hoisted, map->grid)));
}

static nnk_status hoist_if(nnk_rewriter *rw, nnk_node *map,
                           bool (*is_worthwhile)(const nnk_node *, int, const nnk_chain *)) {
  for (int i = 0; i < map->input_count; i++) {
    if (!nnk_shape_equal(&map->inputs[i]->shape, &map->shape)) continue;
    nnk_chain chain = nnk_chain_to(map->inputs[i]);
    if (chain.length > 0 && is_worthwhile(map, i, &chain) && can_hoist(map, &chain)) {
      return hoist(rw, map, &chain);
    }
  }
  return NNK_OK;
}

static nnk_status hoist_map(nnk_rewriter *rw, nnk_node *map) {
  return hoist_if(rw, map, fuses_above);
}

static nnk_status hoist_epilogue(nnk_rewriter *rw, nnk_node *map) {
  return hoist_if(rw, map, ends_layer);
}

const nnk_pass nnk_pass_hoist_maps = {
    .name = "hoist-maps",
    .summary = "Moves elementwise steps above reshapes and transposes, to where they can fuse",
    .root = &nnk_op_map,
    .rewrite = hoist_map,
};

// For after fusion: before it, this would part a step from the ones that follow.
const nnk_pass nnk_pass_hoist_epilogues = {
    .name = "hoist-epilogues",
    .summary = "Moves a whole expression above reshapes and transposes, next to its layer",
    .root = &nnk_op_map,
    .rewrite = hoist_epilogue,
};
