// Constant folding, within a budget of bytes and of work.
#include <string.h>

#include "base/limits.h"
#include "ir/internal.h"
#include "ir/ops/common.h"

enum {
  SMALL_FILL = 1 << 16,     // elements; a larger fill is written out only beside larger constants
  NODE_WORK = 1 << 27,      // operations that folding one node may take
  GRAPH_WORK = 1 << 30,     // and all of a graph's
  MATERIALIZED_NODES = 64,  // that nnk_materialize looks through
  RECENT_FOLDS = 16,        // of one constant, that are searched for the same
  COMPARED_BYTES = 4096,    // operands up to this size are the same if their values are
};

bool nnk_only_moves(const nnk_node *node) {
  const nnk_op *op = node->op;
  return op->engine == NNK_ENGINE_DMA && op->keeps_grid && op->keeps_grid(node);
}

static bool is_elementwise(const nnk_node *node) {
  return nnk_is(node, map) || nnk_is(node, integer) || nnk_is(node, cast);
}

static int64_t elements_of(const nnk_node *node) { return nnk_shape_elements(&node->shape); }

static int64_t work_of(const nnk_node *node) {
  int64_t each = node->op->work ? node->op->work(node) : 1;
  int64_t read = 0;
  bool reads_all = !nnk_only_moves(node) && !nnk_is(node, gather);
  for (int i = 0; reads_all && i < node->input_count; i++)
    read = nnk_max(read, elements_of(node->inputs[i]));
  return nnk_max(nnk_saturating_mul(nnk_max(read, elements_of(node)), each), nnk_node_macs(node));
}

static bool spend(nnk_graph *graph, int64_t bytes, int64_t work) {
  if (bytes > NNK_MAX_FOLDED_BYTES - graph->folded_bytes || work > NODE_WORK ||
      work > GRAPH_WORK - graph->folded_work)
    return false;
  graph->folded_bytes += bytes;
  graph->folded_work += work;
  return true;
}

static int64_t dense_bytes(const nnk_node *node) {
  return elements_of(node) * (int64_t)nnk_dtype_size(node->dtype);
}

static void *write_out(nnk_builder *b, nnk_arena *arena, const nnk_node *fill) {
  void *data = nnk_check_memory(b, nnk_arena_raw(arena, (size_t)dense_bytes(fill)));
  if (data) nnk_repeat_element(data, fill->data, fill->dtype, elements_of(fill));
  return data;
}

nnk_node *nnk_densify(nnk_builder *b, nnk_node *x) {
  if (!x || !nnk_is(x, fill) || x->grid.dtype || !nnk_shape_is_static(&x->shape) ||
      !spend(b->graph, dense_bytes(x), 0))
    return x;
  return nnk_leaf(b, &nnk_op_constant, x->dtype, &x->shape, write_out(b, &b->graph->arena, x));
}

// Elementwise operands that are fills stay one value, and broadcast.
static nnk_dense operand_of(nnk_builder *b, nnk_arena *scratch, const nnk_node *node, int i) {
  const nnk_node *x = node->inputs[i];
  if (!nnk_is(x, fill)) return nnk_dense_of(x, x->data);
  if (is_elementwise(node)) return (nnk_dense){(void *)x->data, x->dtype, 0, {0}};
  return nnk_dense_of(x, write_out(b, scratch, x));
}

static nnk_node *evaluate(nnk_builder *b, const nnk_node *node, bool one_value) {
  nnk_arena scratch = nnk_arena_make(b->graph->arena.allocator);
  nnk_dense out = one_value ? (nnk_dense){.dtype = node->dtype} : nnk_dense_of(node, NULL);
  size_t bytes = (size_t)nnk_dense_elements(&out) * nnk_dtype_size(out.dtype);
  out.data = nnk_check_memory(b, nnk_arena_raw(&b->graph->arena, bytes));
  nnk_dense *inputs = nnk_check_memory(b, NNK_NEW(&scratch, nnk_dense, node->input_count));
  for (int i = 0; inputs && i < node->input_count; i++)
    inputs[i] = operand_of(b, &scratch, node, i);
  const double *doubles = NULL;
  if (inputs && nnk_folds_in_doubles(node))
    doubles = nnk_evaluate_doubles(b, node, inputs, &out, &scratch);
  else
    nnk_evaluate(b, node, inputs, &out, &scratch);
  nnk_arena_release(&scratch);
  const nnk_op *op = one_value ? &nnk_op_fill : &nnk_op_constant;
  nnk_node *result = nnk_leaf(b, op, node->dtype, &node->shape, out.data);
  if (result) result->doubles = doubles;
  return result;
}

void nnk_evaluate(nnk_builder *b, const nnk_node *node, const nnk_dense *inputs,
                  const nnk_dense *out, nnk_arena *scratch) {
  if (b->status != NNK_OK || !nnk_dense_elements(out)) return;
  b->status = node->op->reference(&(nnk_evaluation){node, inputs, out, scratch, b->diag});
  if (b->status == NNK_BAD_INPUT)  // the values are the model's own
    b->status = nnk_fail_at(b->diag, node, NNK_BAD_MODEL, "%s", b->diag ? b->diag->message : "");
}

// Whether a node that reads only fills has their one value everywhere.
static bool moves_one_value(const nnk_node *node) {
  const nnk_node *first = node->inputs[0];
  if (nnk_is(node, pad) && node->attrs.pad.mode == NNK_PAD_CONSTANT)
    return nnk_real_at(first, 0) == node->attrs.pad.value;
  for (int i = 1; i < node->input_count; i++)
    if (!nnk_only_moves(node) || first->doubles || node->inputs[i]->doubles ||
        memcmp(first->data, node->inputs[i]->data, nnk_data_bytes(first)) != 0)
      return false;
  return nnk_only_moves(node);
}

static nnk_node *fold_fills(nnk_builder *b, const nnk_node *node) {
  bool some_fill = false;
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *x = node->inputs[i];
    if (!nnk_is(x, fill) && (elements_of(x) != 1 || x->weights.bits)) return NULL;
    some_fill |= nnk_is(x, fill);
  }
  if (!some_fill || (nnk_shape_is_static(&node->shape) && !elements_of(node))) return NULL;
  if (is_elementwise(node)) return evaluate(b, node, true);
  if (!moves_one_value(node)) return NULL;
  return nnk_fill_with(b, node->inputs[0], &node->shape);
}

// Nodes that say more than their values would: passes remove them, or lowering makes them views.
static bool is_worth_keeping(const nnk_node *node) {
  if (nnk_is(node, expand) || nnk_is(node, tile)) return true;
  int64_t stored = SMALL_FILL, filled = 0;
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *x = node->inputs[i];
    int64_t *most = nnk_is(x, fill) ? &filled : &stored;
    *most = nnk_max(*most, elements_of(x));
  }
  if (nnk_is(node, reduce) && node->dtype == NNK_F32 && filled > 1) {
    int64_t kind = node->attrs.reduce.kind;
    if (kind == NNK_REDUCE_MEAN || kind == NNK_REDUCE_MAX || kind == NNK_REDUCE_MIN) return true;
  }
  return filled > stored;
}

// ---- Layers that share weights each ask for them transposed, sliced or scaled. Those that ask
// alike get the same elements, which is how merge-duplicates knows them.

typedef struct fold {
  nnk_node node;  // as it was; its operands are copies too
  const void *result;
  const struct fold *older;  // of the same first operand
} fold;

static bool is_remembered(const nnk_node *node) {
  return node->input_count > 0 && node->input_count <= 3 && nnk_is(node->inputs[0], constant) &&
         elements_of(node->inputs[0]) > 1 && !nnk_folds_in_doubles(node);
}

static bool same_operand(const nnk_node *a, const nnk_node *b) {
  if (a->op != b->op || a->dtype != b->dtype || !nnk_shape_equal(&a->shape, &b->shape))
    return false;
  size_t bytes = nnk_data_bytes(a);
  return a->data == b->data || (bytes <= COMPARED_BYTES && !memcmp(a->data, b->data, bytes));
}

static bool same_fold(const nnk_node *a, const nnk_node *b) {
  if (a->op != b->op || a->input_count != b->input_count ||
      memcmp(a->attrs.words, b->attrs.words, sizeof a->attrs.words) != 0)
    return false;
  for (int i = 0; i < a->input_count; i++)
    if (!same_operand(a->inputs[i], b->inputs[i])) return false;
  if (!nnk_is(a, map)) return true;
  size_t bytes = (size_t)a->expr->step_count * sizeof *a->expr->steps;
  return a->expr->step_count == b->expr->step_count &&
         !memcmp((const void *)a->expr->steps, b->expr->steps, bytes);
}

static void **folds_of(nnk_builder *b, const nnk_node *node) {
  void **place = nnk_table_at(&b->graph->folds, &b->graph->arena, node->inputs[0]->data);
  return (void **)nnk_check_memory(b, (void *)place);
}

static nnk_node *recall(nnk_builder *b, const nnk_node *node) {
  void **place = is_remembered(node) ? folds_of(b, node) : NULL;
  const fold *known = place ? *place : NULL;
  for (int i = 0; known && i < RECENT_FOLDS; i++, known = known->older)
    if (same_fold(&known->node, node))
      return nnk_leaf(b, &nnk_op_constant, node->dtype, &node->shape, known->result);
  return NULL;
}

static void remember(nnk_builder *b, const nnk_node *node, const nnk_node *folded) {
  void **place = folded && is_remembered(node) ? folds_of(b, node) : NULL;
  if (!place) return;
  nnk_arena *arena = &b->graph->arena;
  fold *made = nnk_check_memory(b, NNK_NEW(arena, fold, 1));
  void *room = nnk_check_memory(b, (void *)NNK_NEW(arena, nnk_node *, node->input_count));
  if (!made || !room) return;
  *made = (fold){*node, folded->data, *place};
  made->node.inputs = (nnk_node **)room;
  for (int i = 0; i < node->input_count; i++)
    made->node.inputs[i] =
        nnk_check_memory(b, nnk_arena_copy(arena, node->inputs[i], sizeof *node));
  if (node->expr)
    made->node.expr = nnk_check_memory(b, nnk_arena_copy(arena, node->expr, sizeof *node->expr));
  if (b->status == NNK_OK) *place = made;
}

static nnk_node *evaluate_once(nnk_builder *b, const nnk_node *node, int64_t bytes) {
  nnk_node *folded = recall(b, node);
  if (folded || !spend(b->graph, bytes, work_of(node))) return folded;
  folded = evaluate(b, node, false);
  remember(b, node, folded);
  return folded;
}

static nnk_node *fold_constants(nnk_builder *b, const nnk_node *node, bool eagerly) {
  if (!nnk_shape_is_static(&node->shape)) return NULL;
  int64_t bytes = dense_bytes(node);
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *x = node->inputs[i];
    if (!nnk_shape_is_static(&x->shape)) return NULL;
    if (nnk_is(x, fill) && !is_elementwise(node)) bytes = nnk_saturating_add(bytes, dense_bytes(x));
  }
  nnk_node *folded = NULL;
  if (nnk_is(node, reshape)) {
    folded = nnk_leaf(b, &nnk_op_constant, node->dtype, &node->shape, node->inputs[0]->data);
    if (folded) folded->doubles = node->inputs[0]->doubles;
  } else if (eagerly || !is_worth_keeping(node)) {
    folded = evaluate_once(b, node, bytes);
  }
  if (folded) nnk_carry_weight_grid(b, node, folded);
  return folded;
}

nnk_node *nnk_fold_node(nnk_builder *b, const nnk_node *node, bool eagerly) {
  bool symbolic = false;
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *x = node->inputs[i];
    if (x->grid.dtype || (!nnk_is_known(x) && !nnk_is(x, dims))) return NULL;
    symbolic |= nnk_is(x, dims);
  }
  if (!node->op->reference) return NULL;
  if (symbolic) return nnk_fold_dims(b, node);
  nnk_node *fill = fold_fills(b, node);
  return fill || b->status != NNK_OK ? fill : fold_constants(b, node, eagerly);
}

// NOLINTNEXTLINE(misc-no-recursion): `budget` bounds the depth
static bool is_constant_tree(const nnk_node *x, int *budget) {
  if (x->grid.dtype || nnk_is(x, input)) return false;
  if (x->input_count && --*budget < 0) return false;
  for (int i = 0; i < x->input_count; i++)
    if (!is_constant_tree(x->inputs[i], budget)) return false;
  return true;
}

// NOLINTNEXTLINE(misc-no-recursion): only over what is_constant_tree accepted
static nnk_node *fold_tree(nnk_builder *b, nnk_node *x) {
  if (!x->input_count) return x;
  nnk_node node = *x;
  node.inputs = (nnk_node **)nnk_check_memory(
      b, (void *)NNK_NEW(&b->graph->arena, nnk_node *, x->input_count));
  if (!node.inputs) return NULL;
  for (int i = 0; i < x->input_count; i++) {
    node.inputs[i] = fold_tree(b, x->inputs[i]);
    if (!node.inputs[i]) return NULL;
  }
  return nnk_fold_node(b, &node, true);
}

nnk_node *nnk_materialize(nnk_builder *b, nnk_node *x) {
  if (!x || b->status != NNK_OK) return NULL;
  int budget = MATERIALIZED_NODES;
  nnk_node *folded = is_constant_tree(x, &budget) ? fold_tree(b, x) : NULL;
  return folded || b->status != NNK_OK ? folded : x;
}
