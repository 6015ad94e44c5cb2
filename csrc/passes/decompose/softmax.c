// softmax(x) => e * (1 / sum(e)), and its logarithm => (x - max(x)) - log(sum(e)), where
// e = exp(x - max(x)).
#include "passes/match.h"

// From 0 to 1 in 65535 steps. On a grid the sum is an integer, so no way of cutting it changes it.
static const nnk_format exponential_grid = {NNK_I16, -32768, 1.0F / 65535};

typedef struct pieces {
  nnk_node *greatest, *e, *sum;
} pieces;

static pieces pieces_of(nnk_rewriter *rw, const nnk_node *softmax) {
  nnk_builder *b = &rw->build;
  nnk_node *x = softmax->inputs[0];
  int64_t axes = INT64_C(1) << softmax->attrs.along.axis;
  nnk_node *greatest = nnk_reduction(b, x, NNK_REDUCE_MAX, axes, true);
  nnk_node *e = nnk_unary(b, NNK_X_EXP, nnk_binary(b, NNK_X_SUB, x, greatest));
  if (nnk_on_grid(x)) e = nnk_rounded(rw, e, exponential_grid);
  return (pieces){greatest, e, nnk_reduction(b, e, NNK_REDUCE_SUM, axes, true)};
}

static nnk_node *over(nnk_builder *b, nnk_node *x, nnk_node *sum) {
  return nnk_binary(b, NNK_X_MUL, x, nnk_binary(b, NNK_X_DIV, nnk_scalar(b, NNK_F32, 1), sum));
}

static nnk_status decompose_softmax(nnk_rewriter *rw, nnk_node *softmax) {
  nnk_builder *b = &rw->build;
  pieces p = pieces_of(rw, softmax);
  if (!softmax->attrs.along.logarithm) return nnk_replace(rw, softmax, over(b, p.e, p.sum));
  // The difference is computed again, so that it is never stored.
  nnk_node *shifted = nnk_binary(b, NNK_X_SUB, softmax->inputs[0], p.greatest);
  return nnk_replace(rw, softmax,
                     nnk_binary(b, NNK_X_SUB, shifted, nnk_unary(b, NNK_X_LOG, p.sum)));
}

// matmul(softmax(x), v) => matmul(e, v) * (1 / sum(e)), which scales fewer values.
static nnk_status decompose_attention(nnk_rewriter *rw, nnk_node *product) {
  const nnk_node *softmax = product->inputs[0];
  int last = product->shape.rank - 1;
  if (!nnk_is(softmax, softmax) || softmax->attrs.along.logarithm ||
      softmax->attrs.along.axis != last || !nnk_is_private(softmax) ||
      nnk_on_grid(softmax->inputs[0])) {
    return NNK_OK;
  }
  if (product->input_count > 2 || nnk_has_grid(product) ||
      !nnk_is_unbounded(product->attrs.matmul.bounds) ||
      product->shape.dims[last] >= softmax->shape.dims[last]) {
    return NNK_OK;
  }
  rw->build.origin = softmax->origin;
  pieces p = pieces_of(rw, softmax);
  rw->build.origin = product->origin;
  return nnk_replace(rw, product, over(&rw->build, nnk_rebuild_with(rw, product, 0, p.e), p.sum));
}

const nnk_pass nnk_pass_decompose_softmax = {
    .name = "decompose-softmax",
    .summary = "Writes a softmax as a maximum, exponentials, their sum and a scale",
    .root = &nnk_op_softmax,
    .rewrite = decompose_softmax,
};

const nnk_pass nnk_pass_decompose_attention = {
    .name = "decompose-attention",
    .summary = "Decomposes a float softmax, and divides by its sum after the product that follows",
    .root = &nnk_op_matmul,
    .rewrite = decompose_attention,
};
