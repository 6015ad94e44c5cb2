// Reductions, global pools, running sums and selections of the best.
#include <math.h>

#include "onnx/ops/counted/counted.h"

typedef struct extent {
  int64_t axes;
  bool keep;
} extent;

static extent read_extent(nnk_call *c) {
  nnk_integers axes = nnk_read_integers(c, "axes", 1);
  extent over = {.keep = nnk_attr_int(c, "keepdims", 1)};
  if (axes.count)
    over.axes = nnk_axis_mask(c, axes, c->x->shape.rank);
  else if (!nnk_attr_int(c, "noop_with_empty_axes", 0))
    over.axes = nnk_axes_between(0, c->x->shape.rank);
  return over;
}

static nnk_node *reduced(nnk_call *c, nnk_node *x, nnk_reduce_kind kind, extent over) {
  return over.axes ? nnk_reduction(c->b, x, kind, over.axes, over.keep) : x;
}

static nnk_node *reduce(nnk_call *c) {
  nnk_reduce_kind kind = (nnk_reduce_kind)c->op->variant;
  if (c->x->dtype != NNK_BOOL) return reduced(c, c->x, kind, read_extent(c));
  nnk_node *numbers = reduced(c, nnk_cast(c->b, c->x, NNK_F32), kind, read_extent(c));
  return nnk_binary(c->b, NNK_X_LESS, nnk_real(c->b, 0), numbers);
}

static nnk_node *sum_of_sizes(nnk_call *c) {
  return reduced(c, nnk_unary(c->b, NNK_X_ABS, c->x), NNK_REDUCE_SUM, read_extent(c));
}

static nnk_node *sum_of_squares(nnk_call *c) {
  return reduced(c, nnk_times(c->b, c->x, c->x), NNK_REDUCE_SUM, read_extent(c));
}

static nnk_node *length(nnk_call *c) { return nnk_unary(c->b, NNK_X_SQRT, sum_of_squares(c)); }
static nnk_node *log_sum(nnk_call *c) { return nnk_unary(c->b, NNK_X_LOG, reduce(c)); }

static nnk_node *log_sum_exp(nnk_call *c) {
  nnk_builder *b = c->b;
  extent over = read_extent(c);
  nnk_node *peak = reduced(c, c->x, NNK_REDUCE_MAX, (extent){over.axes, true});
  nnk_node *finite = nnk_binary_with(b, NNK_X_LESS, nnk_unary(b, NNK_X_ABS, peak), INFINITY);
  nnk_node *shift = nnk_masked(b, finite, peak, 0);
  nnk_node *sum =
      reduced(c, nnk_unary(b, NNK_X_EXP, nnk_minus(b, c->x, shift)), NNK_REDUCE_SUM, over);
  nnk_node *logarithm = nnk_unary(b, NNK_X_LOG, sum);
  return logarithm ? nnk_plus(b, logarithm, nnk_reshape(b, shift, &logarithm->shape)) : NULL;
}

static nnk_node *over_space(nnk_call *c, nnk_node *x, nnk_reduce_kind kind) {
  if (!nnk_require_rank(c, x, 2, NNK_MAX_RANK, "the input")) return NULL;
  return reduced(c, x, kind, (extent){nnk_axes_between(2, x->shape.rank), true});
}

static nnk_node *global_pool(nnk_call *c) {
  return over_space(c, c->x, (nnk_reduce_kind)c->op->variant);
}

static nnk_node *global_lp_pool(nnk_call *c) {
  double p = (double)nnk_attr_int(c, "p", 2);
  nnk_node *powers = nnk_binary_with(c->b, NNK_X_POW, nnk_unary(c->b, NNK_X_ABS, c->x), p);
  return nnk_binary_with(c->b, NNK_X_POW, over_space(c, powers, NNK_REDUCE_SUM), 1 / p);
}

static nnk_node *cumulative(nnk_call *c) {
  int axis = nnk_axis(c, nnk_read_integer(c, NULL, 1, 0), c->x->shape.rank);
  bool exclusive = nnk_attr_int(c, "exclusive", 0), reverse = nnk_attr_int(c, "reverse", 0);
  return nnk_scan(c->b, c->x, axis, (nnk_combine)c->op->variant, exclusive, reverse);
}

static nnk_node *arg_best(nnk_call *c) {
  int axis = nnk_axis(c, nnk_attr_int(c, "axis", 0), c->x->shape.rank);
  bool last = nnk_attr_int(c, "select_last_index", 0);
  nnk_node *best = nnk_extreme_index(c->b, c->x, axis, c->op->variant == NNK_REDUCE_MAX, last);
  return nnk_attr_int(c, "keepdims", 1) ? best : nnk_remove_axis(c->b, best, axis);
}

static nnk_node *top_k(nnk_call *c) {
  int axis = nnk_axis(c, nnk_attr_int(c, "axis", -1), c->x->shape.rank);
  if (c->input_count < 2) nnk_require_attr(c, "k");
  const nnk_node *given = nnk_operand_at(c, 1);
  bool is_counted = given && nnk_is(given, dims) && c->importer->counts.count;
  nnk_dim k = is_counted ? nnk_integer_at(given, 0) : nnk_read_integer(c, "k", 1, 1);
  int64_t room = nnk_bound_of(c->b->graph, c->x->shape.dims[axis]);
  int64_t most = is_counted ? nnk_min(nnk_bound_of(c->b->graph, k), room) : k;
  nnk_node *best = nnk_top_indices(c->b, c->x, axis, most, nnk_attr_int(c, "largest", 1), false);
  best = nnk_slice_axis(c->b, best, axis, 0, k, 1);
  nnk_set_output(c, 1, best);
  return nnk_gather_elements(c->b, c->x, best, axis);
}

#define NUMBERS "float, integer"
#define REDUCE(name, types, primitives, ...)                                     \
  NNK_OPERATOR(name, 1, types, "axes keepdims noop_with_empty_axes", primitives, \
               "The axes must be constant.", 1, 2, __VA_ARGS__)
#define ARG(name, kind)                                                                      \
  NNK_OPERATOR(name, 1, NUMBERS, "axis keepdims select_last_index", "top_indices", "", 1, 1, \
               arg_best, kind)
#define CUMULATIVE(name, opset, combine)                                                           \
  NNK_OPERATOR(name, opset, NUMBERS, "exclusive reverse", "scan", "The axis must be constant.", 2, \
               2, cumulative, combine)

const nnk_operator nnk_reduction_operators[] = {
    REDUCE("ReduceSum", NUMBERS, "reduce", reduce, NNK_REDUCE_SUM),
    REDUCE("ReduceMean", NUMBERS, "reduce", reduce, NNK_REDUCE_MEAN),
    REDUCE("ReduceMax", "any", "reduce", reduce, NNK_REDUCE_MAX),
    REDUCE("ReduceMin", "any", "reduce", reduce, NNK_REDUCE_MIN),
    REDUCE("ReduceProd", NUMBERS, "reduce", reduce, NNK_REDUCE_PRODUCT),
    REDUCE("ReduceL1", NUMBERS, "reduce map", sum_of_sizes),
    REDUCE("ReduceL2", "float", "reduce map", length),
    REDUCE("ReduceSumSquare", NUMBERS, "reduce map", sum_of_squares),
    REDUCE("ReduceLogSum", "float", "reduce map", log_sum, NNK_REDUCE_SUM),
    REDUCE("ReduceLogSumExp", "float", "reduce map", log_sum_exp),
    NNK_OPERATOR("GlobalAveragePool", 1, "float", "", "reduce", "", 1, 1, global_pool,
                 NNK_REDUCE_MEAN),
    NNK_OPERATOR("GlobalMaxPool", 1, "float", "", "reduce", "", 1, 1, global_pool, NNK_REDUCE_MAX),
    NNK_OPERATOR("GlobalLpPool", 2, "float", "p", "reduce map", "", 1, 1, global_lp_pool),
    CUMULATIVE("CumSum", 11, NNK_COMBINE_ADD),
    CUMULATIVE("CumProd", 26, NNK_COMBINE_MUL),
    ARG("ArgMax", NNK_REDUCE_MAX),
    ARG("ArgMin", NNK_REDUCE_MIN),
    NNK_OPERATOR("TopK", 1, NUMBERS, "axis k largest sorted", "top_indices gather_elements",
                 "K must be constant.", 1, 2, top_k),
    {{0}},
};
