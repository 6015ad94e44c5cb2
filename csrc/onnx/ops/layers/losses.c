// The classification losses, which a model exported with its criterion ends in.
#include "onnx/ops/call.h"

static nnk_node *total(nnk_builder *b, nnk_node *x) {
  return x ? nnk_reduction(b, x, NNK_REDUCE_SUM, nnk_axes_between(0, x->shape.rank), false) : NULL;
}

static nnk_node *negative_likelihood(nnk_call *c, nnk_node *logarithms) {
  enum { MEAN, SUM, NONE };
  nnk_builder *b = c->b;
  nnk_node *labels = nnk_operand_at(c, 1), *weights = nnk_operand_at(c, 2), *ignored = NULL;
  if (!nnk_require_rank(c, logarithms, 2, NNK_MAX_RANK, "the input")) return NULL;
  if (nnk_attr(c, "ignore_index")) {
    ignored = nnk_binary_with(b, NNK_X_EQUAL, labels, nnk_attr_real(c, "ignore_index", 0));
    labels = nnk_select(b, ignored, nnk_scalar(b, labels->dtype, 0), labels);
  }
  nnk_node *picked = nnk_gather_elements(b, logarithms, nnk_insert_axis(b, labels, 1), 1);
  nnk_node *losses = nnk_unary(b, NNK_X_NEG, nnk_remove_axis(b, picked, 1));
  if (!losses) return NULL;
  weights = weights ? nnk_gather(b, weights, labels, 0) : nnk_fill(b, NNK_F32, &losses->shape, 1);
  losses = nnk_times(b, losses, weights);
  if (ignored) {
    losses = nnk_select(b, ignored, nnk_real(b, 0), losses);
    weights = nnk_select(b, ignored, nnk_real(b, 0), weights);
  }
  int reduction = nnk_attr_choice(c, "reduction", "mean sum none");
  if (reduction != NONE) losses = total(b, losses);
  return reduction == MEAN ? nnk_over(b, losses, total(b, weights)) : losses;
}

static nnk_node *likelihood_loss(nnk_call *c) { return negative_likelihood(c, c->x); }

static nnk_node *cross_entropy(nnk_call *c) {
  nnk_node *logarithms = nnk_softmax(c->b, c->x, 1, true);
  nnk_set_output(c, 1, logarithms);
  return negative_likelihood(c, logarithms);
}

const nnk_operator nnk_losses_operators[] = {
    NNK_OPERATOR("NegativeLogLikelihoodLoss", 12, "float", "ignore_index reduction",
                 "gather_elements reduce map", "", 2, 3, likelihood_loss),
    NNK_OPERATOR("SoftmaxCrossEntropyLoss", 12, "float", "ignore_index reduction",
                 "softmax gather_elements reduce map", "", 2, 3, cross_entropy),
    {{0}},
};
