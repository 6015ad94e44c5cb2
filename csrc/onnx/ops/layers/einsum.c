// Einsum, as a matrix product for each operand after the first.
#include <string.h>

#include "onnx/ops/call.h"

// A label is a bit: the axes of an ellipsis from the first, then A to Z, then a to z.
enum { FIRST_LETTER = NNK_MAX_RANK, LABELS = FIRST_LETTER + 52, MOST_OPERANDS = 16 };
typedef uint64_t label_set;

typedef struct term {
  nnk_node *node;
  int rank, labels[NNK_MAX_RANK];
} term;

static label_set bit(int label) { return (label_set)1 << (label & 63); }

static label_set labels_of(const term *t) {
  label_set set = 0;
  for (int i = 0; i < t->rank; i++) set |= bit(t->labels[i]);
  return set;
}

static int axis_of(const term *t, int label) {
  for (int i = 0; i < t->rank; i++)
    if (t->labels[i] == label) return i;
  return -1;
}

static void add_label(nnk_call *c, term *t, int label) {
  if (t->rank == NNK_MAX_RANK)
    nnk_unsupported(c, "it needs more axes than the limit of %d", NNK_MAX_RANK);
  else
    t->labels[t->rank++] = label;
}

static void add_labels(nnk_call *c, term *t, label_set set) {
  for (int label = 0; label < LABELS; label++)
    if (set & bit(label)) add_label(c, t, label);
}

// Reads labels up to a comma, an arrow or the end. An ellipsis stands for `spread` axes.
static term parse_term(nnk_call *c, const char **text, int spread) {
  term t = {0};
  for (; **text && **text != ',' && **text != '-'; ++*text) {
    char letter = **text;
    if (letter >= 'A' && letter <= 'Z') {
      add_label(c, &t, FIRST_LETTER + letter - 'A');
    } else if (letter >= 'a' && letter <= 'z') {
      add_label(c, &t, FIRST_LETTER + 26 + letter - 'a');
    } else if (!strncmp(*text, "...", 3)) {
      for (int i = spread; i > 0; i--) add_label(c, &t, FIRST_LETTER - i);
      *text += 2;
    } else if (letter != ' ') {
      nnk_invalid(c, "the equation may hold only letters, commas, '...' and '->'");
    }
  }
  return t;
}

// Reads a term for each input, and returns the result's.
static term parse_equation(nnk_call *c, term *terms) {
  const char *text = nnk_attr_text(c, "equation", "");
  label_set seen = 0, repeated = 0, ellipsis = bit(FIRST_LETTER) - 1;
  for (int i = 0; i < c->input_count; i++) {
    if (i && *text != ',') nnk_invalid(c, "the equation has fewer terms than there are inputs");
    if (i && *text == ',') text++;
    nnk_node *x = nnk_operand_at(c, i);
    const char *ahead = text;
    terms[i] = parse_term(c, &text, x->shape.rank - parse_term(c, &ahead, 0).rank);
    terms[i].node = x;
    if (terms[i].rank != x->shape.rank) nnk_invalid(c, "term %d does not fit its input's axes", i);
    for (int j = 0; j < terms[i].rank; j++) {
      repeated |= seen & bit(terms[i].labels[j]);
      seen |= bit(terms[i].labels[j]);
    }
  }
  term result = {0};
  if (!strncmp(text, "->", 2)) {
    text += 2;
    result = parse_term(c, &text, __builtin_popcountll(seen & ellipsis));
  } else {
    add_labels(c, &result, seen & (ellipsis | ~repeated));
  }
  if (*text || labels_of(&result) & ~seen ||
      __builtin_popcountll(labels_of(&result)) != result.rank)
    nnk_invalid(c, "the equation is malformed");
  return result;
}

static void drop_label(term *t, int axis) {
  for (t->rank--; axis < t->rank; axis++) t->labels[axis] = t->labels[axis + 1];
}

// Takes the diagonal of axes with one label, and sums over those whose label is not needed.
static void simplify(nnk_call *c, term *t, label_set needed) {
  nnk_builder *b = c->b;
  for (int axis = t->rank - 1; axis >= 0 && t->node; axis--) {
    int first = axis_of(t, t->labels[axis]);
    if (first == axis && needed & bit(t->labels[axis])) continue;
    if (first != axis) {
      int64_t size = nnk_static_size(c, t->node->shape.dims[axis]);
      nnk_node *rows = nnk_iota(b, NNK_I32, size, first, t->rank);
      nnk_node *same = nnk_binary(b, NNK_X_EQUAL, rows, nnk_iota(b, NNK_I32, size, axis, t->rank));
      t->node = nnk_masked(b, same, t->node, 0);
    }
    t->node = nnk_reduction(b, t->node, NNK_REDUCE_SUM, (int64_t)bit(axis), false);
    drop_label(t, axis);
  }
}

// The tensor with its axes in the order of `goal`, which has the same labels.
static nnk_node *arranged(nnk_call *c, const term *t, const term *goal) {
  int64_t order[NNK_MAX_RANK] = {0};
  for (int i = 0; i < goal->rank; i++) order[i] = axis_of(t, goal->labels[i]);
  return nnk_transpose(c->b, t->node, order);
}

static void add_labels_in_order(nnk_call *c, term *t, const term *from, label_set set) {
  for (int i = 0; i < from->rank; i++)
    if (set & bit(from->labels[i])) add_label(c, t, from->labels[i]);
}

// The tensor as [batch axes..., rows, columns].
static nnk_node *as_matrices(nnk_call *c, const term *t, const term *const groups[3]) {
  term goal = {0};
  for (int i = 0; i < 3; i++) add_labels_in_order(c, &goal, groups[i], ~(label_set)0);
  nnk_node *x = arranged(c, t, &goal);
  int batch = groups[0]->rank, split = batch + groups[1]->rank;
  if (batch + 2 > NNK_MAX_RANK) return nnk_unsupported(c, "it has too many batch axes");
  if (!x) return NULL;
  nnk_shape shape = x->shape;
  shape.rank = batch + 2;
  shape.dims[batch] = nnk_dim_product(c->b, &x->shape, batch, split);
  shape.dims[batch + 1] = nnk_dim_product(c->b, &x->shape, split, goal.rank);
  return nnk_reshape(c->b, x, &shape);
}

// The labels on which `t` has size 1 and `other` may not, so that it broadcasts.
static label_set broadcast_labels(const term *t, const term *other) {
  label_set set = 0;
  for (int i = 0; t->node && i < t->rank; i++)
    if (t->node->shape.dims[i] == 1 && axis_of(other, t->labels[i]) >= 0) set |= bit(t->labels[i]);
  return set;
}

static term contract(nnk_call *c, term x, term y, label_set needed) {
  label_set summed_apart = (broadcast_labels(&x, &y) | broadcast_labels(&y, &x)) & ~needed;
  label_set shared = labels_of(&x) & labels_of(&y) & ~summed_apart;
  simplify(c, &x, needed | shared);
  simplify(c, &y, needed | shared);
  term batch = {0}, rows = {0}, inner = {0}, columns = {0};
  add_labels_in_order(c, &batch, &x, shared & needed);
  add_labels_in_order(c, &rows, &x, ~shared);
  add_labels_in_order(c, &inner, &x, shared & ~needed);
  add_labels_in_order(c, &columns, &y, ~shared);
  term result = batch;
  add_labels_in_order(c, &result, &x, ~shared);
  add_labels_in_order(c, &result, &y, ~shared);
  if (!nnk_ok(c)) return (term){0};
  nnk_node *left = as_matrices(c, &x, (const term *[]){&batch, &rows, &inner});
  nnk_node *right = as_matrices(c, &y, (const term *[]){&batch, &inner, &columns});
  nnk_node *product = nnk_matmul(c->b, left, right, NULL);
  if (!product) return (term){0};
  nnk_shape shape = product->shape;
  for (shape.rank = batch.rank; shape.rank < result.rank; shape.rank++) {
    const term *owner = shape.rank < batch.rank + rows.rank ? &x : &y;
    shape.dims[shape.rank] = owner->node->shape.dims[axis_of(owner, result.labels[shape.rank])];
  }
  result.node = nnk_reshape(c->b, product, &shape);
  return result;
}

static nnk_node *einsum(nnk_call *c) {
  if (c->input_count > MOST_OPERANDS)
    return nnk_unsupported(c, "it has more operands than the limit of %d", MOST_OPERANDS);
  term terms[MOST_OPERANDS] = {0}, goal = parse_equation(c, terms), result = terms[0];
  for (int i = 1; i < c->input_count && nnk_ok(c); i++) {
    label_set needed = labels_of(&goal);
    for (int later = i + 1; later < c->input_count; later++) needed |= labels_of(&terms[later]);
    result = contract(c, result, terms[i], needed);
  }
  if (!nnk_ok(c)) return NULL;
  simplify(c, &result, labels_of(&goal));
  return arranged(c, &result, &goal);
}

const nnk_operator nnk_einsum_operators[] = {
    NNK_OPERATOR("Einsum", 12, "float, integer", "equation", "matmul reduce transpose",
                 "Operands are multiplied from left to right.", 1, NNK_VARIADIC, einsum),
    {{0}},
};
