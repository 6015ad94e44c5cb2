// normalize(x) => (x - mean) * (1 / sqrt(variance + epsilon)). Both statistics are reductions of x
// itself, so on a grid they come from the exact sums of q and q * q.
#include "passes/pass.h"

static nnk_status decompose_normalize(nnk_rewriter *rw, nnk_node *normalize) {
  nnk_builder *b = &rw->build;
  const nnk_normalize_attrs *attrs = &normalize->attrs.normalize;
  nnk_node *x = normalize->inputs[0];
  nnk_node *mean = nnk_reduction(b, x, NNK_REDUCE_MEAN, attrs->axes, true);
  nnk_node *power = nnk_reduction(b, x, NNK_REDUCE_VARIANCE, attrs->axes, true);
  if (attrs->centred) {
    x = nnk_binary(b, NNK_X_SUB, x, mean);
  } else {
    power = nnk_binary(b, NNK_X_ADD, power, nnk_binary(b, NNK_X_MUL, mean, mean));
  }
  nnk_node *root = nnk_unary(b, NNK_X_SQRT, nnk_binary_with(b, NNK_X_ADD, power, attrs->epsilon));
  nnk_node *inverse = nnk_binary(b, NNK_X_DIV, nnk_scalar(b, NNK_F32, 1), root);
  return nnk_replace(rw, normalize, nnk_binary(b, NNK_X_MUL, x, inverse));
}

const nnk_pass nnk_pass_decompose_normalize = {
    .name = "decompose-normalize",
    .summary = "Writes a normalisation as a mean, a variance and elementwise steps",
    .root = &nnk_op_normalize,
    .rewrite = decompose_normalize,
};
