#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  NNK_TRY(nnk_expect_convolution(node, diag));
  const nnk_conv_attrs *conv = &node->attrs.conv;
  const nnk_shape *w = &node->inputs[1]->shape;
  nnk_builder b = nnk_sizes_for(graph, node, diag);
  nnk_dim have = node->inputs[0]->shape.dims[1];
  nnk_dim want = nnk_dim_apply(&b, NNK_DIM_MUL, w->dims[1], conv->groups);
  NNK_TRY(b.status);
  if (!nnk_may_equal(have, want))
    return nnk_bad_node(diag, node,
                        "the input has %lld channels, but the weights need %lld (group is %lld)",
                        (long long)have, (long long)want, (long long)conv->groups);
  NNK_TRY(nnk_expect_bias(graph, node, w->dims[0], diag));
  return nnk_infer_window(graph, node, &conv->window, w->dims[0], diag);
}

// `at` is the output's (n, m, y, x).
static double sum_taps(const nnk_evaluation *e, const int64_t *at) {
  const nnk_conv_attrs *conv = &e->node->attrs.conv;
  const int64_t *in = e->inputs[0].shape, *w = e->inputs[1].shape;
  const float *image = e->inputs[0].data, *weights = e->inputs[1].data;
  int64_t first_plane = at[0] * in[1] + at[1] / (w[0] / conv->groups) * w[1];
  double sum = 0;
  for (int64_t c = 0; c < w[1]; c++)
    for (int64_t ky = 0; ky < w[2]; ky++)
      for (int64_t kx = 0; kx < w[3]; kx++) {
        int64_t y = nnk_window_tap(&conv->window, 0, at[2], ky);
        int64_t x = nnk_window_tap(&conv->window, 1, at[3], kx);
        if (y < 0 || y >= in[2] || x < 0 || x >= in[3]) continue;
        sum += (double)image[((first_plane + c) * in[2] + y) * in[3] + x] *
               weights[((at[1] * w[1] + c) * w[2] + ky) * w[3] + kx];
      }
  return sum;
}

static nnk_status evaluate(const nnk_evaluation *e) {
  nnk_host_walk walk = nnk_walk_make(e->out, NULL, 0);
  float *out = e->out->data;
  do {
    double sum = sum_taps(e, walk.index) + nnk_bias_of(e, walk.index[1]);
    *out++ = nnk_bounded(sum, e->node->attrs.conv.bounds);
  } while (nnk_walk_next(&walk));
  return NNK_OK;
}

static int64_t macs(const nnk_node *node) {
  const nnk_dim *w = node->inputs[1]->shape.dims;
  return nnk_saturating_mul(nnk_shape_elements(&node->shape), w[1] * w[2] * w[3]);
}

const nnk_op nnk_op_conv = {
    .name = "conv",
    .engine = NNK_ENGINE_CONV,
    .min_inputs = 2,
    .max_inputs = 3,
    .infer = infer,
    .reference = evaluate,
    .macs = macs,
    .print = nnk_print_convolution,
};
