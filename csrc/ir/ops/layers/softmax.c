#include <math.h>

#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  NNK_TRY(nnk_expect_dtype(node, 0, NNK_F32, diag));
  nnk_infer_like_input(node);
  return nnk_expect_axis(node, node->attrs.along.axis, diag);
}

static void softmax_line(const float *x, float *out, nnk_around dims, bool logarithm) {
  int64_t end = dims.size * dims.inner;
  double most = -INFINITY, sum = 0;
  for (int64_t i = 0; i < end; i += dims.inner) most = fmax(most, x[i]);
  for (int64_t i = 0; i < end; i += dims.inner) sum += exp(x[i] - most);
  for (int64_t i = 0; i < end; i += dims.inner)
    out[i] = (float)(logarithm ? x[i] - most - log(sum) : exp(x[i] - most) / sum);
}

static nnk_status evaluate(const nnk_evaluation *e) {
  nnk_around dims = nnk_around_axis(e->out, e->node->attrs.along.axis);
  for (int64_t line = 0; line < dims.outer * dims.inner; line++) {
    int64_t start = line / dims.inner * dims.size * dims.inner + line % dims.inner;
    softmax_line((const float *)e->inputs->data + start, (float *)e->out->data + start, dims,
                 e->node->attrs.along.logarithm);
  }
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  (void)graph;
  const nnk_axis_attrs *along = &node->attrs.along;
  nnk_bytes_printf(text, "%s axis=%lld", along->logarithm ? " log" : "", (long long)along->axis);
}

const nnk_op nnk_op_softmax = {
    .name = "softmax",
    .engine = NNK_ENGINE_ELEMENTWISE,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer,
    .reference = evaluate,
    .print = print,
};
