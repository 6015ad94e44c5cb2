#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  nnk_shape x = node->inputs[0]->shape, y = node->inputs[1]->shape;
  int rank = x.rank;
  node->dtype = node->inputs[0]->dtype;
  NNK_TRY(nnk_expect_computable(node, diag));
  NNK_TRY(nnk_expect_dtype(node, 1, node->dtype, diag));
  NNK_TRY(nnk_expect_within(node, "the rank", rank, 2, NNK_MAX_RANK, diag));
  NNK_TRY(nnk_expect_rank(node, 1, rank, diag));
  if (!nnk_may_equal(x.dims[rank - 1], y.dims[rank - 2]))
    return nnk_bad_node(
        diag, node,
        "the inner sizes differ: the left matrix has %lld columns, and the right %lld rows",
        (long long)x.dims[rank - 1], (long long)y.dims[rank - 2]);
  nnk_builder b = nnk_sizes_for(graph, node, diag);
  x.rank = y.rank = rank - 2;
  if (!nnk_broadcast(&b, &x, &y, &node->shape)) return b.status;
  node->shape.rank = rank;
  node->shape.dims[rank - 2] = x.dims[rank - 2];
  node->shape.dims[rank - 1] = y.dims[rank - 1];
  return nnk_expect_bias(graph, node, y.dims[rank - 1], diag);
}

static bool host_call(const nnk_node *node, nnk_host_call *call) {
  *call = (nnk_host_call){NNK_HOST_MATMUL, {0}};
  return node->dtype != NNK_F32;
}

static nnk_status evaluate(const nnk_evaluation *e) {
  if (e->out->dtype != NNK_F32) return nnk_evaluate_on_host(e);
  const int64_t *left = e->inputs[0].shape + e->out->rank - 2;
  int64_t rows = left[0], depth = left[1], columns = e->out->shape[e->out->rank - 1];
  double *sums = NNK_NEW(e->scratch, double, columns);
  if (!sums) return nnk_out_of_memory(e->diag);
  nnk_host_walk batch = nnk_walk_batches(e->inputs, e->out);
  float *out = e->out->data;
  do {
    const float *x = (const float *)e->inputs[0].data + batch.at[0] * rows * depth;
    const float *y = (const float *)e->inputs[1].data + batch.at[1] * depth * columns;
    for (int64_t m = 0; m < rows; m++) {
      for (int64_t n = 0; n < columns; n++) sums[n] = nnk_bias_of(e, n);
      for (int64_t k = 0; k < depth; k++)
        for (int64_t n = 0; n < columns; n++)
          sums[n] += (double)x[m * depth + k] * y[k * columns + n];
      for (int64_t n = 0; n < columns; n++)
        *out++ = nnk_bounded(sums[n], e->node->attrs.matmul.bounds);
    }
  } while (nnk_walk_next(&batch));
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  (void)graph;
  nnk_print_bounds(node->attrs.matmul.bounds, text);
}

static int64_t macs(const nnk_node *node) {
  const nnk_shape *x = &node->inputs[0]->shape;
  return nnk_saturating_mul(nnk_shape_elements(&node->shape), x->dims[x->rank - 1]);
}

const nnk_op nnk_op_matmul = {
    .name = "matmul",
    .engine = NNK_ENGINE_CONV,
    .min_inputs = 2,
    .max_inputs = 3,
    .infer = infer,
    .reference = evaluate,
    .host_call = host_call,
    .macs = macs,
    .print = print,
};
