// Matrix products.
#include "onnx/ops/call.h"

static nnk_node *matmul(nnk_call *c) { return nnk_matmul(c->b, c->x, nnk_operand_at(c, 1), NULL); }

nnk_node *nnk_import_gemm(nnk_call *c, nnk_node *x, nnk_node *y, nnk_node *bias) {
  nnk_builder *b = c->b;
  if (!nnk_require_rank(c, x, 1, NNK_MAX_RANK, "A") || !nnk_require_rank(c, y, 2, 2, "B"))
    return NULL;
  int last = x->shape.rank - 1;
  if (nnk_attr_int(c, "transA", 0) && last) x = nnk_move_axis(b, x, last - 1, last);
  if (nnk_attr_int(c, "transB", 0)) y = nnk_move_axis(b, y, 0, 1);
  if (!y) return NULL;
  double alpha = nnk_attr_real(c, "alpha", 1), beta = nnk_attr_real(c, "beta", 1);
  bool added = bias && beta != 0 && nnk_require_rank(c, bias, 0, last + 1, "C");
  bias = added ? nnk_scaled(b, bias, beta) : NULL;
  bool one_row = bias && (nnk_shape_equal(&bias->shape, NNK_SHAPE(y->shape.dims[1])) ||
                          nnk_shape_equal(&bias->shape, NNK_SHAPE(1, y->shape.dims[1])));
  if (one_row && alpha == 1) return nnk_matmul(b, x, y, nnk_flattened(b, bias));
  return nnk_affine(b, nnk_scaled(b, nnk_matmul(b, x, y, NULL), alpha), NULL, bias);
}

static nnk_node *gemm(nnk_call *c) {
  return nnk_import_gemm(c, c->x, nnk_operand_at(c, 1), nnk_operand_at(c, 2));
}

const nnk_operator nnk_matrices_operators[] = {
    NNK_OPERATOR("MatMul", 1, "float, integer", "", "matmul", "", 2, 2, matmul),
    NNK_OPERATOR("Gemm", 7, "float", "alpha beta transA transB", "matmul", "", 2, 3, gemm),
    {{0}},
};
