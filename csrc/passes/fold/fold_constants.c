// op(constants) => a constant. The builder folds what it can as a graph is made; this pass finds
// what has become constant since, through another rewrite or by binding symbolic sizes.
#include "passes/match.h"

static bool repeats_one_value(const nnk_node *node) {
  double value = 0;
  return (nnk_is(node, expand) || nnk_is(node, tile)) && node->dtype == NNK_F32 &&
         nnk_is_uniform(node->inputs[0], &value);
}

static nnk_status fold_constants(nnk_rewriter *rw, nnk_node *node) {
  if (node->input_count == 0 || nnk_has_grid(node)) return NNK_OK;
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *input = node->inputs[i];
    if (!(nnk_is_known(input) || nnk_is(input, dims)) || nnk_has_grid(input)) return NNK_OK;
  }
  if (repeats_one_value(node)) {
    return nnk_replace(
        rw, node, nnk_fill(&rw->build, NNK_F32, &node->shape, nnk_real_at(node->inputs[0], 0)));
  }
  nnk_node *folded = nnk_emit(&rw->build, node);
  if (folded && folded->input_count > 0) return NNK_OK;
  return nnk_replace(rw, node, folded);
}

const nnk_pass nnk_pass_fold_constants = {
    .name = "fold-constants",
    .summary = "Computes at compile time what depends only on constants and shapes",
    .rewrite = fold_constants,
};
