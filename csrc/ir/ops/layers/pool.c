#include <math.h>

#include "base/limits.h"
#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  const nnk_pool_attrs *pool = &node->attrs.pool;
  NNK_TRY(nnk_expect_dtype(node, 0, NNK_F32, diag));
  NNK_TRY(nnk_expect_rank(node, 0, 4, diag));
  NNK_TRY(nnk_expect_within(node, "the kind of pool", pool->kind, 0, NNK_POOL_SUM, diag));
  NNK_TRY(nnk_expect_window(node, &pool->window, diag));
  for (int i = 0; i < 4; i++) {
    int64_t counted = i < 2 ? pool->counted_pad_begin[i] : pool->counted_pad_end[i - 2];
    NNK_TRY(nnk_expect_within(node, "a counted pad", counted, -NNK_MAX_DIM, NNK_MAX_DIM, diag));
  }
  return nnk_infer_window(graph, node, &pool->window, node->inputs[0]->shape.dims[1], diag);
}

static int64_t counted_taps(const nnk_pool_attrs *pool, int axis, int64_t out, int64_t size) {
  int64_t count = 0;
  for (int64_t tap = 0; tap < pool->window.kernel[axis]; tap++) {
    int64_t at = nnk_window_tap(&pool->window, axis, out, tap);
    if (at >= -pool->counted_pad_begin[axis] && at < size + pool->counted_pad_end[axis]) count++;
  }
  return count;
}

// `at` is the output's (n, c, y, x).
static double pool_at(const nnk_pool_attrs *pool, const nnk_dense *image, const int64_t *at) {
  int64_t height = image->shape[2], width = image->shape[3];
  const float *feature_map =
      (const float *)image->data + (at[0] * image->shape[1] + at[1]) * height * width;
  double sum = 0, most = -INFINITY;
  for (int64_t ky = 0; ky < pool->window.kernel[0]; ky++)
    for (int64_t kx = 0; kx < pool->window.kernel[1]; kx++) {
      int64_t y = nnk_window_tap(&pool->window, 0, at[2], ky);
      int64_t x = nnk_window_tap(&pool->window, 1, at[3], kx);
      if (y < 0 || y >= height || x < 0 || x >= width) continue;
      double value = feature_map[y * width + x];
      sum += value;
      if (value > most || isnan(value)) most = value;
    }
  if (pool->kind != NNK_POOL_AVERAGE) return pool->kind == NNK_POOL_MAX ? most : sum;
  int64_t count = counted_taps(pool, 0, at[2], height) * counted_taps(pool, 1, at[3], width);
  return sum / (double)nnk_max(count, 1);
}

static nnk_status evaluate(const nnk_evaluation *e) {
  nnk_host_walk walk = nnk_walk_make(e->out, NULL, 0);
  float *out = e->out->data;
  do {
    *out++ = (float)pool_at(&e->node->attrs.pool, e->inputs, walk.index);
  } while (nnk_walk_next(&walk));
  return NNK_OK;
}

static bool keeps_grid(const nnk_node *node) { return node->attrs.pool.kind == NNK_POOL_MAX; }

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  static const char *const KINDS[] = {"max", "average", "sum"};
  const nnk_pool_attrs *pool = &node->attrs.pool;
  int64_t counted[] = {pool->counted_pad_begin[0], pool->counted_pad_begin[1],
                       pool->counted_pad_end[0], pool->counted_pad_end[1]};
  nnk_bytes_printf(text, " %s", KINDS[pool->kind]);
  nnk_print_window(graph, &pool->window, text);
  if (counted[0] | counted[1] | counted[2] | counted[3])
    nnk_print_list(graph, "counted_pads", counted, 4, text);
}

static int64_t work(const nnk_node *node) {
  const int64_t *kernel = node->attrs.pool.window.kernel;
  return kernel[0] * kernel[1];
}

const nnk_op nnk_op_pool = {
    .name = "pool",
    .engine = NNK_ENGINE_POOL,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .keeps_grid = keeps_grid,
    .work = work,
    .print = print,
};
