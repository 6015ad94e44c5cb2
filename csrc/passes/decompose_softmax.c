// softmax(x) => e * (1 / sum(e)), and its logarithm => (x - max(x)) - log(sum(e)), where
// e = exp(x - max(x)).
#include "passes/match.h"

// From 0 to 1 in 65535 steps. On a grid the sum is an integer, so no way of cutting it changes it.
static const nnk_format exponential_grid = {NNK_I16, -32768, 1.0F / 65535};

static nnk_status decompose_softmax(nnk_rewriter *rw, nnk_node *softmax) {
  nnk_builder *b = &rw->build;
  nnk_node *x = softmax->inputs[0];
  int64_t axes = INT64_C(1) << softmax->attrs.along.axis;
  nnk_node *greatest = nnk_reduction(b, x, NNK_REDUCE_MAX, axes, true);
  nnk_node *e = nnk_unary(b, NNK_X_EXP, nnk_binary(b, NNK_X_SUB, x, greatest));
  if (nnk_on_grid(x)) e = nnk_rounded(rw, e, exponential_grid);
  nnk_node *sum = nnk_reduction(b, e, NNK_REDUCE_SUM, axes, true);
  if (softmax->attrs.along.logarithm) {
    nnk_node *shifted = nnk_binary(b, NNK_X_SUB, x, greatest);  // again, so that it is never stored
    return nnk_replace(rw, softmax,
                       nnk_binary(b, NNK_X_SUB, shifted, nnk_unary(b, NNK_X_LOG, sum)));
  }
  nnk_node *inverse = nnk_binary(b, NNK_X_DIV, nnk_scalar(b, NNK_F32, 1), sum);
  return nnk_replace(rw, softmax, nnk_binary(b, NNK_X_MUL, e, inverse));
}

const nnk_pass nnk_pass_decompose_softmax = {
    .name = "decompose-softmax",
    .summary = "Writes a softmax as a maximum, exponentials, their sum and a scale",
    .root = &nnk_op_softmax,
    .rewrite = decompose_softmax,
};
