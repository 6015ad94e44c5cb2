// Arithmetic on symbolic sizes.
//
// The normal form is a polynomial with integer coefficients over atoms: names, floor divisions,
// minima and maxima. It is stored as ((t0 + t1) + t2), highest degree first, and each term as
// coefficient * ((f0 * f1) * f2). A polynomial too large to multiply out becomes the atom x - 0.
#include <string.h>

#include "ir/build.h"

enum { MAX_DEGREE = 8, MAX_TERMS = 16 };

typedef struct term {
  int64_t coefficient;
  int degree;
  int32_t factors[MAX_DEGREE];  // item numbers of atoms, rising
} term;

typedef struct polynomial {
  int count;
  bool too_large;
  term terms[MAX_TERMS];
} polynomial;

static nnk_dim intern(nnk_builder *b, nnk_symbol symbol) {
  nnk_dim handle = 0;
  if (b->status == NNK_OK &&
      !nnk_symbols_intern(&b->graph->symbols, &b->graph->arena, symbol, &handle))
    b->status = nnk_out_of_memory(b->diag);
  return handle;
}

static nnk_dim join(nnk_builder *b, nnk_dim_op op, nnk_dim x, nnk_dim y) {
  return intern(b, (nnk_symbol){op, .a = x, .b = y});
}

// A number so negative that it would pass for a handle saturates.
static int64_t as_number(int64_t value) { return nnk_is_symbolic(value) ? INT64_MIN : value; }

// ---- Polynomials

// Graded lexicographic order, which multiplication preserves; negative if x comes first.
static int compare_terms(const term *x, const term *y) {
  if (x->degree != y->degree) return y->degree - x->degree;
  for (int i = 0; i < x->degree; i++)
    if (x->factors[i] != y->factors[i]) return x->factors[i] < y->factors[i] ? -1 : 1;
  return 0;
}

static void add_term(polynomial *p, term t) {
  int at = 0;
  while (at < p->count && compare_terms(&p->terms[at], &t) < 0) at++;
  term *here = &p->terms[at];
  if (at < p->count && !compare_terms(here, &t)) {
    t.coefficient = nnk_saturating_add(t.coefficient, here->coefficient);
    memmove(here, here + 1, (size_t)(--p->count - at) * sizeof t);
  }
  if (!t.coefficient) return;
  p->too_large |= p->count == MAX_TERMS;
  if (p->too_large) return;
  memmove(here + 1, here, (size_t)(p->count++ - at) * sizeof t);
  *here = t;
}

static bool add_factor(term *t, int32_t factor) {
  if (t->degree == MAX_DEGREE) return false;
  int at = t->degree++;
  for (; at && t->factors[at - 1] > factor; at--) t->factors[at] = t->factors[at - 1];
  t->factors[at] = factor;
  return true;
}

// p += x * by
static void add_multiple(polynomial *p, const polynomial *x, term by) {
  p->too_large |= x->too_large;
  for (int i = 0; i < x->count; i++) {
    term product = x->terms[i];
    product.coefficient = nnk_saturating_mul(product.coefficient, by.coefficient);
    for (int f = 0; f < by.degree; f++) p->too_large |= !add_factor(&product, by.factors[f]);
    add_term(p, product);
  }
}

static bool multiply_by(term *t, nnk_dim factor) {
  if (nnk_is_symbolic(factor)) return add_factor(t, (int32_t)(factor - NNK_FIRST_SYMBOL));
  t->coefficient = nnk_saturating_mul(t->coefficient, factor);
  return true;
}

static const nnk_symbol *made_by(const nnk_builder *b, nnk_dim dim, nnk_dim_op op) {
  const nnk_symbol *symbol = nnk_symbol_of(&b->graph->symbols, dim);
  return symbol && symbol->op == op ? symbol : NULL;
}

static void add_stored_term(const nnk_builder *b, polynomial *p, nnk_dim dim) {
  term t = {.coefficient = 1};
  const nnk_symbol *product = made_by(b, dim, NNK_DIM_MUL);
  if (product && !nnk_is_symbolic(product->a)) {
    t.coefficient = product->a;
    dim = product->b;
  }
  for (product = made_by(b, dim, NNK_DIM_MUL); product && !p->too_large;
       product = made_by(b, dim, NNK_DIM_MUL)) {
    p->too_large = !multiply_by(&t, product->b);
    dim = product->a;
  }
  p->too_large |= !multiply_by(&t, dim);
  add_term(p, t);
}

static polynomial expand(const nnk_builder *b, nnk_dim dim) {
  polynomial p = {0};
  for (const nnk_symbol *sum = made_by(b, dim, NNK_DIM_ADD); sum && !p.too_large;
       sum = made_by(b, dim, NNK_DIM_ADD)) {
    add_stored_term(b, &p, sum->b);
    dim = sum->a;
  }
  add_stored_term(b, &p, dim);
  return p;
}

static nnk_dim store_term(nnk_builder *b, const term *t) {
  if (!t->degree) return as_number(t->coefficient);
  nnk_dim product = NNK_FIRST_SYMBOL + t->factors[0];
  for (int f = 1; f < t->degree; f++)
    product = join(b, NNK_DIM_MUL, product, NNK_FIRST_SYMBOL + t->factors[f]);
  return t->coefficient == 1 ? product : join(b, NNK_DIM_MUL, as_number(t->coefficient), product);
}

static nnk_dim store(nnk_builder *b, const polynomial *p) {
  nnk_dim sum = p->count ? store_term(b, &p->terms[0]) : 0;
  for (int i = 1; i < p->count; i++) sum = join(b, NNK_DIM_ADD, sum, store_term(b, &p->terms[i]));
  return sum;
}

static polynomial combine(const nnk_builder *b, nnk_dim_op op, nnk_dim x, nnk_dim y) {
  polynomial left = expand(b, x), right = expand(b, y);
  if (op != NNK_DIM_MUL) {
    add_multiple(&left, &right, (term){.coefficient = op == NNK_DIM_ADD ? 1 : -1});
    return left;
  }
  polynomial product = {.too_large = right.too_large};
  for (int i = 0; i < right.count; i++) add_multiple(&product, &left, right.terms[i]);
  return product;
}

static nnk_dim as_atom(nnk_builder *b, nnk_dim x) {
  return nnk_is_symbolic(x) ? join(b, NNK_DIM_SUB, x, 0) : x;
}

static nnk_dim ring_op(nnk_builder *b, nnk_dim_op op, nnk_dim x, nnk_dim y) {
  polynomial result = combine(b, op, x, y);
  if (result.too_large) {
    x = as_atom(b, x);
    result = combine(b, op, x, as_atom(b, y));
  }
  return store(b, &result);
}

// ---- Division

static bool remove_factor(term *t, int32_t factor) {
  for (int f = 0; f < t->degree; f++)
    if (t->factors[f] == factor) {
      memmove(&t->factors[f], &t->factors[f + 1], (size_t)(--t->degree - f) * sizeof factor);
      return true;
    }
  return false;
}

// Long division; false if it would leave a remainder.
static bool divide_exactly(polynomial rest, const polynomial *divisor, polynomial *quotient) {
  const term *lead = &divisor->terms[0];
  *quotient = (polynomial){0};
  for (int round = 0; round < MAX_TERMS && rest.count && !rest.too_large; round++) {
    term part = rest.terms[0];
    if (part.coefficient == INT64_MIN || part.coefficient % lead->coefficient) return false;
    part.coefficient /= lead->coefficient;
    for (int f = 0; f < lead->degree; f++)
      if (!remove_factor(&part, lead->factors[f])) return false;
    add_term(quotient, part);
    part.coefficient = -part.coefficient;
    add_multiple(&rest, divisor, part);
  }
  return !rest.count && !rest.too_large;
}

// (x // a + rest) // d is (x + a * rest) // (a * d), which keeps strided layers one division deep.
static void merge_inner_division(const nnk_builder *b, polynomial *p, int64_t *divisor) {
  if (p->count != 1 && (p->count != 2 || p->terms[1].degree)) return;
  const term *lead = &p->terms[0];
  if (lead->degree != 1 || lead->coefficient != 1) return;
  const nnk_symbol *inner = made_by(b, NNK_FIRST_SYMBOL + lead->factors[0], NNK_DIM_FLOOR_DIV);
  if (!inner || inner->b <= 0 || nnk_saturating_mul(inner->b, *divisor) > INT32_MAX) return;
  polynomial merged = expand(b, inner->a);
  if (p->count == 2)
    add_term(&merged, (term){.coefficient = nnk_saturating_mul(p->terms[1].coefficient, inner->b)});
  if (merged.too_large) return;
  *p = merged;
  *divisor *= inner->b;
}

// Takes whole multiples of the divisor out of the division, and cancels what is common to the rest.
static nnk_dim divide_by_number(nnk_builder *b, polynomial p, int64_t divisor) {
  merge_inner_division(b, &p, &divisor);
  polynomial whole = {0}, rest = {0}, reduced = {0};
  int64_t common = divisor;
  for (int i = 0; i < p.count; i++) {
    term t = p.terms[i];
    int64_t remainder = t.coefficient % divisor + (t.coefficient % divisor < 0 ? divisor : 0);
    t.coefficient = nnk_floor_div(t.coefficient, divisor);
    add_term(&whole, t);
    t.coefficient = remainder;
    add_term(&rest, t);
    if (t.degree) common = nnk_gcd(common, remainder);
  }
  nnk_dim outside = store(b, &whole);
  if (common == divisor) return outside;
  for (int i = 0; i < rest.count; i++) {
    rest.terms[i].coefficient /= common;
    add_term(&reduced, rest.terms[i]);
  }
  nnk_dim inside = join(b, NNK_DIM_FLOOR_DIV, store(b, &reduced), divisor / common);
  return ring_op(b, NNK_DIM_ADD, outside, inside);
}

static nnk_dim divide(nnk_builder *b, nnk_dim x, nnk_dim y) {
  polynomial dividend = expand(b, x), divisor = expand(b, y), quotient;
  if (dividend.too_large || divisor.too_large || !divisor.count)
    return join(b, NNK_DIM_FLOOR_DIV, x, y);
  if (divide_exactly(dividend, &divisor, &quotient)) return store(b, &quotient);
  // Of a divisor such as 4*n, the names may cancel where the number does not.
  int64_t number = divisor.terms[0].coefficient;
  divisor.terms[0].coefficient = number < 0 ? -1 : 1;
  if (divisor.count == 1 && number != INT64_MIN && divide_exactly(dividend, &divisor, &quotient))
    return divide_by_number(b, quotient, number < 0 ? -number : number);
  return join(b, NNK_DIM_FLOOR_DIV, x, y);
}

// ---- The builder's functions

nnk_interval nnk_dim_range(const nnk_graph *graph, nnk_dim dim) {
  const nnk_symbol *symbol = nnk_symbol_of(&graph->symbols, dim);
  return symbol ? symbol->range : (nnk_interval){dim, dim};
}

static nnk_dim extreme(nnk_builder *b, nnk_dim_op op, nnk_dim x, nnk_dim y) {
  nnk_interval of_x = nnk_dim_range(b->graph, x), of_y = nnk_dim_range(b->graph, y);
  nnk_interval gap = nnk_dim_range(b->graph, ring_op(b, NNK_DIM_SUB, x, y));
  if (gap.most <= 0 || of_x.most <= of_y.least) return op == NNK_DIM_MIN ? x : y;
  if (gap.least >= 0 || of_y.most <= of_x.least) return op == NNK_DIM_MIN ? y : x;
  nnk_dim first = nnk_min(x, y), second = nnk_max(x, y);
  const nnk_symbol *repeated = made_by(b, second, op);
  if (repeated && (repeated->a == first || repeated->b == first)) return second;
  return join(b, op, first, second);
}

static int64_t apply_to_numbers(nnk_dim_op op, int64_t x, int64_t y) {
  switch (op) {
    case NNK_DIM_ADD:
      return nnk_saturating_add(x, y);
    case NNK_DIM_SUB:
      return x == y ? 0 : nnk_saturating_add(x, nnk_saturating_mul(y, -1));
    case NNK_DIM_MUL:
      return nnk_saturating_mul(x, y);
    case NNK_DIM_MIN:
      return nnk_min(x, y);
    case NNK_DIM_MAX:
      return nnk_max(x, y);
    default:
      if (y > 0) return nnk_floor_div(x, y);
      return nnk_floor_div(nnk_saturating_mul(x, -1), nnk_saturating_mul(y, -1));
  }
}

nnk_dim nnk_dim_named(nnk_builder *b, const char *name) {
  return intern(b, (nnk_symbol){NNK_DIM_NAME, name});
}

nnk_dim nnk_dim_apply(nnk_builder *b, nnk_dim_op op, nnk_dim x, nnk_dim y) {
  if (op == NNK_DIM_FLOOR_DIV && !y) nnk_refuse(b, NNK_BAD_MODEL, "a size is divided by zero");
  if (b->status != NNK_OK) return 0;
  if (!nnk_symbol_of(&b->graph->symbols, x)) x = as_number(x);
  if (!nnk_symbol_of(&b->graph->symbols, y)) y = as_number(y);
  if (!nnk_is_symbolic(x) && !nnk_is_symbolic(y)) return as_number(apply_to_numbers(op, x, y));
  if (op == NNK_DIM_FLOOR_DIV) return divide(b, x, y);
  return op == NNK_DIM_MIN || op == NNK_DIM_MAX ? extreme(b, op, x, y) : ring_op(b, op, x, y);
}

nnk_dim nnk_dim_product(nnk_builder *b, const nnk_shape *shape, int begin, int end) {
  nnk_dim product = 1;
  for (int axis = begin; axis < end; axis++)
    product = nnk_dim_apply(b, NNK_DIM_MUL, product, shape->dims[axis]);
  return product;
}
