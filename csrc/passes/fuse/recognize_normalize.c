// (x - mean(x)) / sqrt(variance(x) + epsilon), or x / sqrt(mean(x * x) + epsilon) => normalize(x).
// Exporters spell LayerNorm and RMSNorm so; rounded to 8 bits, the steps would lose the statistics.
#include <math.h>

#include "passes/chain.h"
#include "passes/formula.h"

// A value inside a map, or a whole node. Terms see through the borders between maps, so it does
// not matter how the steps have been fused.
typedef struct term {
  nnk_node *node;  // NULL for no match
  int value;
} term;

enum { WHOLE = -1 };

static term whole(nnk_node *node) { return (term){node, WHOLE}; }

static bool same_term(term a, term b) { return a.node == b.node && a.value == b.value; }

// A statistic may be reshaped between its steps: that keeps the order of its elements.
static nnk_node *before_reshapes(nnk_node *node) {
  for (int i = 0; i < NNK_MAX_CHAIN && nnk_is(node, reshape) && !nnk_has_grid(node); i++) {
    node = node->inputs[0];
  }
  return node;
}

// If t is an `op`, writes its arguments, of which there are at most two.
static bool opens_as(term t, nnk_expr_op op, term *a, term *b) {
  *a = *b = whole(NULL);
  if (!t.node) return false;
  if (t.value == WHOLE) {
    if (!nnk_is(t.node, map) || nnk_has_grid(t.node) || t.node->dtype != NNK_F32) return false;
    t.value = nnk_result_of(t.node->expr);
  }
  const nnk_expr_step *step = nnk_step_as(t.node->expr, t.value, op);
  for (int i = 0; step && i < nnk_expr_op_operands(op); i++) {
    int value = step->args[i];
    *(i ? b : a) =
        value < NNK_EXPR_MAX_OPERANDS ? whole(t.node->inputs[value]) : (term){t.node, value};
  }
  return step != NULL;
}

// NaN unless t is one number.
static double number(term t) {
  double value = NAN;
  if (!t.node) return NAN;
  if (t.value == WHOLE) return nnk_is_uniform(t.node, &value) ? value : NAN;
  const nnk_expr_step *step = nnk_step_as(t.node->expr, t.value, NNK_X_CONST);
  return step ? step->k0 : NAN;
}

static term unshaped(term t) {
  return t.node && t.value == WHOLE ? whole(before_reshapes(t.node)) : t;
}

// The unrounded reduction that t is, or NULL.
static const nnk_node *reduction(term t, nnk_reduce_kind kind) {
  t = unshaped(t);
  if (!t.node || t.value != WHOLE || !nnk_is(t.node, reduce) || nnk_has_grid(t.node)) return NULL;
  return t.node->attrs.reduce.kind == kind ? t.node : NULL;
}

// The reduction in mean(...) or sum(...) / count, or NULL.
static const nnk_node *mean_in(term t) {
  term sum, count;
  if (!opens_as(unshaped(t), NNK_X_DIV, &sum, &count)) return reduction(t, NNK_REDUCE_MEAN);
  const nnk_node *reduce = reduction(sum, NNK_REDUCE_SUM);
  if (!reduce) return NULL;
  nnk_shape reduced = nnk_only_axes(reduce->inputs[0]->shape, reduce->attrs.reduce.axes);
  bool is_mean =
      nnk_shape_is_static(&reduced) && number(count) == (double)nnk_shape_elements(&reduced);
  return is_mean ? reduce : NULL;
}

// Whether a statistic meets the elements of x that it was taken over, when broadcast. Within a
// map, that depends on the operand that it comes from.
static bool lines_up(term t, const nnk_node *x, int64_t axes) {
  while (t.value != WHOLE) {
    term a, b;
    opens_as(t, t.node->expr->steps[t.value - NNK_EXPR_MAX_OPERANDS].op, &a, &b);
    t = isnan(number(a)) ? a : b;
  }
  nnk_shape wanted = nnk_only_axes(x->shape, ~axes);
  return t.node && t.node->shape.rank <= wanted.rank && nnk_covers(&t.node->shape, &wanted);
}

typedef struct subject {
  nnk_node *x;  // NULL for no match
  bool centred;
} subject;

static bool is_mean_of(term t, const nnk_node *x, int64_t axes) {
  const nnk_node *reduce = mean_in(t);
  return reduce && reduce->inputs[0] == x && reduce->attrs.reduce.axes == axes &&
         lines_up(t, x, axes);
}

// What t is: x - mean(x) over `axes`, or else a node.
static subject subject_of(term t, int64_t axes) {
  term x, mean;
  if (opens_as(t, NNK_X_SUB, &x, &mean) && x.value == WHOLE && is_mean_of(mean, x.node, axes)) {
    return (subject){x.node, true};
  }
  return (subject){t.value == WHOLE ? t.node : NULL, false};
}

typedef struct spread {
  subject of;
  int64_t axes;
  double epsilon;
} spread;

static spread mean_square(term t) {
  const nnk_node *reduce = reduction(t, NNK_REDUCE_VARIANCE);
  if (reduce) return (spread){{reduce->inputs[0], true}, reduce->attrs.reduce.axes};
  reduce = mean_in(t);
  if (!reduce) return (spread){0};
  term square = whole(reduce->inputs[0]), a, b;
  bool is_square = (opens_as(square, NNK_X_MUL, &a, &b) && same_term(a, b)) ||
                   (opens_as(square, NNK_X_POW, &a, &b) && number(b) == 2);
  if (!is_square) return (spread){0};
  subject of = subject_of(a, reduce->attrs.reduce.axes);
  if (!of.x || !nnk_shape_equal(&of.x->shape, &square.node->shape)) return (spread){0};
  return (spread){of, reduce->attrs.reduce.axes};
}

// mean_square + epsilon
static spread padded_mean_square(term t) {
  term a, b;
  if (!opens_as(unshaped(t), NNK_X_ADD, &a, &b)) return mean_square(t);
  bool is_first = !isnan(number(a));
  spread found = mean_square(is_first ? b : a);
  found.epsilon = number(is_first ? a : b);
  return found.epsilon >= 0 && isfinite(found.epsilon) ? found : (spread){0};
}

static spread deviation(term t) {
  term a, b;
  bool is_root = opens_as(unshaped(t), NNK_X_SQRT, &a, &b) ||
                 (opens_as(unshaped(t), NNK_X_POW, &a, &b) && number(b) == 0.5);
  return is_root ? padded_mean_square(a) : (spread){0};
}

static spread inverse_deviation(term t) {
  term a, b;
  if (opens_as(unshaped(t), NNK_X_DIV, &a, &b) && number(a) == 1) return deviation(b);
  if (opens_as(unshaped(t), NNK_X_POW, &a, &b) && number(b) == -0.5) return padded_mean_square(a);
  return (spread){0};
}

static spread agreeing(term numerator, term factor, spread found) {
  if (!found.of.x || !lines_up(factor, found.of.x, found.axes)) return (spread){0};
  subject top = subject_of(numerator, found.axes);
  return top.x == found.of.x && top.centred == found.of.centred ? found : (spread){0};
}

static spread normalization_at(term t) {
  term a, b;
  if (opens_as(t, NNK_X_DIV, &a, &b)) return agreeing(a, b, deviation(b));
  if (!opens_as(t, NNK_X_MUL, &a, &b)) return (spread){0};
  spread found = agreeing(a, b, inverse_deviation(b));
  return found.of.x ? found : agreeing(b, a, inverse_deviation(a));
}

// If t is `factor` times something, returns that.
static term cofactor(term t, term factor) {
  term a, b;
  if (!opens_as(t, NNK_X_MUL, &a, &b)) return whole(NULL);
  return same_term(a, factor) ? b : same_term(b, factor) ? a : whole(NULL);
}

typedef struct match {
  spread found;
  term scale, shift;  // whole nodes, or none
} match;

// TensorFlow's form: x * k + (shift - mean * k), where k is the inverse deviation times a scale.
static match expanded_at(term t) {
  term product, rest, shift, offset, factors[2];
  if (!opens_as(t, NNK_X_ADD, &product, &rest) || !opens_as(rest, NNK_X_SUB, &shift, &offset) ||
      !opens_as(product, NNK_X_MUL, &factors[0], &factors[1]) || shift.value != WHOLE) {
    return (match){0};
  }
  term x = factors[0], k = factors[1], inverse, scale;
  if (!opens_as(k, NNK_X_MUL, &inverse, &scale)) inverse = k;
  spread found = inverse_deviation(inverse);
  term mean = cofactor(offset, k);
  bool matches = found.of.centred && same_term(x, whole(found.of.x)) && scale.value == WHOLE &&
                 mean.node && is_mean_of(mean, x.node, found.axes) &&
                 lines_up(inverse, x.node, found.axes);
  return matches ? (match){found, scale, shift} : (match){0};
}

static int add_match(nnk_builder *b, nnk_formula *f, match m) {
  subject of = m.found.of;
  nnk_node *normalized = nnk_normalize(b, of.x, m.found.axes, of.centred, m.found.epsilon);
  int value = normalized ? nnk_formula_read(f, normalized) : 0;
  if (m.scale.node)
    value = nnk_formula_binary(f, NNK_X_MUL, value, nnk_formula_read(f, m.scale.node));
  if (m.shift.node)
    value = nnk_formula_binary(f, NNK_X_ADD, value, nnk_formula_read(f, m.shift.node));
  return value;
}

static nnk_status replace_step(nnk_rewriter *rw, nnk_node *map, int step, match m) {
  nnk_formula f = {0};
  int values[NNK_EXPR_MAX_VALUES] = {0};
  nnk_formula_read_operands(&f, map, values);
  for (int i = 0; i < map->expr->step_count; i++) {
    values[NNK_EXPR_MAX_OPERANDS + i] = i == step
                                            ? add_match(&rw->build, &f, m)
                                            : nnk_formula_copy(&f, map->expr->steps[i], values);
  }
  nnk_formula_finish(&f, values[nnk_result_of(map->expr)]);
  return f.overflowed ? NNK_OK : nnk_replace_by_formula(rw, map, &f);
}

static nnk_status recognize_normalize(nnk_rewriter *rw, nnk_node *map) {
  for (int i = 0; i < map->expr->step_count; i++) {
    term t = {map, NNK_EXPR_MAX_OPERANDS + i};
    match m = {normalization_at(t)};
    if (!m.found.of.x) m = expanded_at(t);
    if (m.found.of.x && m.found.of.x->dtype == NNK_F32) return replace_step(rw, map, i, m);
  }
  return NNK_OK;
}

const nnk_pass nnk_pass_recognize_normalize = {
    .name = "recognize-normalize",
    .summary = "Finds LayerNorm and RMSNorm that were written out in steps",
    .root = &nnk_op_map,
    .rewrite = recognize_normalize,
};
