// matmul(a, b) * k => matmul(a * k, b), or the same with b. Attention scales its scores so, and
// they outnumber the queries by far.
#include <math.h>

#include "passes/affine.h"

static nnk_status hoist_scale(nnk_rewriter *rw, nnk_node *map) {
  if (map->input_count != 1 || nnk_affine_operand(map) < 0 || map->keep_float) return NNK_OK;
  nnk_node *product = map->inputs[0];
  if (!nnk_is(product, matmul) || product->input_count > 2 || !nnk_is_private(product) ||
      product->keep_float || !nnk_is_unbounded(product->attrs.matmul.bounds)) {
    return NNK_OK;
  }
  // A factor above 1 could overflow the operand where the product did not.
  nnk_line line = nnk_line_of(map, 0);
  if (line.shift != 0 || !(fabs(line.scale) <= 1)) return NNK_OK;

  int64_t sizes[2];
  for (int i = 0; i < 2; i++) {
    const nnk_node *x = product->inputs[i];
    if (nnk_on_grid(x) || x->weights.bits) return nnk_decline(rw, map, "the product is quantized");
    if (!nnk_shape_is_static(&x->shape)) return nnk_decline(rw, map, "a size is not yet known");
    sizes[i] = nnk_shape_elements(&x->shape);
  }
  int smaller = sizes[1] < sizes[0];
  if (sizes[smaller] >= nnk_shape_elements(&product->shape)) return NNK_OK;
  nnk_node *scaled = nnk_expression(&rw->build, map->expr, &product->inputs[smaller], NNK_F32);
  return nnk_replace(rw, map, nnk_rebuild_with(rw, product, smaller, scaled));
}

const nnk_pass nnk_pass_hoist_scale = {
    .name = "hoist-scale",
    .summary = "Moves a scalar factor from a matrix product to its smaller operand",
    .root = &nnk_op_map,
    .rewrite = hoist_scale,
};
