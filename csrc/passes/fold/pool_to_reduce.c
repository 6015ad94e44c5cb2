// A pool whose one window is the whole image => a reduction, which has no limit on its size.
#include "passes/pass.h"

static nnk_status pool_to_reduce(nnk_rewriter *rw, nnk_node *pool) {
  const nnk_window *window = &pool->attrs.pool.window;
  nnk_node *x = pool->inputs[0];
  for (int axis = 0; axis < 2; axis++) {
    if (window->kernel[axis] != x->shape.dims[2 + axis] || window->pad_begin[axis] != 0 ||
        pool->shape.dims[2 + axis] != 1 ||
        (window->dilation[axis] != 1 && window->kernel[axis] > 1)) {
      return NNK_OK;
    }
  }
  static const nnk_reduce_kind kinds[] = {[NNK_POOL_MAX] = NNK_REDUCE_MAX,
                                          [NNK_POOL_AVERAGE] = NNK_REDUCE_MEAN,
                                          [NNK_POOL_SUM] = NNK_REDUCE_SUM};
  const int64_t rows_and_columns = 0xC;
  nnk_reduce_kind kind = kinds[pool->attrs.pool.kind];
  return nnk_replace(rw, pool, nnk_reduction(&rw->build, x, kind, rows_and_columns, true));
}

const nnk_pass nnk_pass_pool_to_reduce = {
    .name = "pool-to-reduce",
    .summary = "Writes a pool over the whole image as a reduction",
    .root = &nnk_op_pool,
    .rewrite = pool_to_reduce,
};
