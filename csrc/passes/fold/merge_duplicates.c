// Two nodes that apply the same primitive to the same values => one.
#include <string.h>

#include "base/hash.h"
#include "passes/match.h"

// Constant operands up to this size compare by value. Constants themselves are merged only if they
// hold the very same elements: weights that merely happen to be equal are not shared.
enum { MAX_COMPARED_BYTES = 1024 };
// A node that finds no room is not remembered, so no graph can make the table slow.
enum { MAX_PROBES = 32 };

typedef struct table {
  uint64_t mask;
  nnk_node *slots[];
} table;

// 0 unless x is a constant or fill that compares by value.
static size_t compared_bytes(const nnk_node *x) {
  if (!nnk_is_known(x) || nnk_has_grid(x) || x->weights.bits) return 0;
  int64_t count = nnk_is(x, fill) ? 1 : nnk_shape_elements(&x->shape);
  int64_t bytes = count * (int64_t)nnk_dtype_size(x->dtype);
  return bytes <= MAX_COMPARED_BYTES ? (size_t)bytes : 0;
}

static size_t step_bytes(const nnk_node *node) {
  return nnk_is(node, map) ? (size_t)node->expr->step_count * sizeof(nnk_expr_step) : 0;
}

static uint64_t hash_of(const nnk_node *node) {
  uint64_t hash = nnk_hash_bytes(0, node->op->name, strlen(node->op->name));
  for (size_t i = 0; i < NNK_COUNT(node->attrs.words); i++) {
    hash = nnk_hash_word(hash, (uint64_t)node->attrs.words[i]);
  }
  if (nnk_is(node, constant)) return nnk_hash_word(hash, (uintptr_t)node->data);
  if (step_bytes(node)) hash = nnk_hash_bytes(hash, node->expr->steps, step_bytes(node));
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *x = node->inputs[i];
    size_t bytes = compared_bytes(x);
    hash = bytes ? nnk_hash_bytes(hash, x->data, bytes) : nnk_hash_word(hash, (uint64_t)x->id + 1);
  }
  return hash;
}

static bool same_value(const nnk_node *a, const nnk_node *b) {
  if (a == b) return true;
  size_t bytes = compared_bytes(a);
  return bytes && bytes == compared_bytes(b) && a->op == b->op && a->dtype == b->dtype &&
         nnk_shape_equal(&a->shape, &b->shape) && memcmp(a->data, b->data, bytes) == 0;
}

static bool same_constant(const nnk_node *a, const nnk_node *b) {
  nnk_weight_grid x = a->weights, y = b->weights;
  if (a->data != b->data || x.bits != y.bits) return false;
  if (!x.bits) return true;
  size_t bytes = (size_t)a->shape.dims[x.axis] * sizeof *x.scales;
  return x.axis == y.axis && memcmp((const void *)x.scales, y.scales, bytes) == 0;
}

static bool same_computation(const nnk_node *a, const nnk_node *b) {
  if (a->op != b->op || a->input_count != b->input_count || a->keep_float != b->keep_float ||
      !nnk_same_grid(a->grid, b->grid) || step_bytes(a) != step_bytes(b) ||
      memcmp(a->attrs.words, b->attrs.words, sizeof a->attrs.words) != 0) {
    return false;
  }
  if (nnk_is(a, constant)) return same_constant(a, b);
  for (int i = 0; i < a->input_count; i++) {
    if (!same_value(a->inputs[i], b->inputs[i])) return false;
  }
  return !step_bytes(a) || memcmp((const void *)a->expr->steps, b->expr->steps, step_bytes(a)) == 0;
}

static table *make_table(nnk_arena *scratch, const nnk_graph *graph) {
  size_t size = MAX_PROBES;
  while (size < 2 * (size_t)graph->id_count) size *= 2;
  table *seen = nnk_arena_array(scratch, 1, sizeof(table) + (size * sizeof(nnk_node *)));
  if (seen) seen->mask = size - 1;
  return seen;
}

static nnk_status merge_duplicate(nnk_rewriter *rw, nnk_node *node) {
  if (node->input_count == 0 && !nnk_is(node, constant)) return NNK_OK;
  if (!rw->state) rw->state = make_table(rw->scratch, rw->build.graph);
  table *seen = rw->state;
  if (!seen) return nnk_out_of_memory(rw->build.diag);
  uint64_t hash = hash_of(node);
  for (uint64_t probe = 0; probe < MAX_PROBES; probe++) {
    nnk_node **slot = &seen->slots[(hash + probe) & seen->mask];
    if (!*slot) {
      *slot = node;
      break;
    }
    if (same_computation(*slot, node)) return nnk_replace(rw, node, *slot);
  }
  return NNK_OK;
}

const nnk_pass nnk_pass_merge_duplicates = {
    .name = "merge-duplicates",
    .summary = "Computes a repeated subexpression once",
    .rewrite = merge_duplicate,
};
