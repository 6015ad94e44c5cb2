// op(constants) => a constant. The builder folds what it can as a graph is made; this pass finds
// what has become constant since, through another rewrite or by binding symbolic sizes.
#include "passes/match.h"

static nnk_status fold_constants(nnk_rewriter *rw, nnk_node *node) {
  if (node->input_count == 0 || nnk_has_grid(node)) return NNK_OK;
  for (int i = 0; i < node->input_count; i++) {
    const nnk_node *input = node->inputs[i];
    if (!(nnk_is_known(input) || nnk_is(input, dims)) || nnk_has_grid(input)) return NNK_OK;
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
