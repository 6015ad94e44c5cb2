#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  NNK_TRY(nnk_expect_convolution(node, diag));
  const nnk_window *window = &node->attrs.conv.window;
  const nnk_shape *x = &node->inputs[0]->shape, *w = &node->inputs[1]->shape;
  if (!nnk_may_equal(x->dims[1], w->dims[0]))
    return nnk_bad_node(diag, node, "the input has %lld channels, but the weights need %lld",
                        (long long)x->dims[1], (long long)w->dims[0]);
  nnk_builder b = nnk_sizes_for(graph, node, diag);
  nnk_dim channels = nnk_dim_apply(&b, NNK_DIM_MUL, w->dims[1], node->attrs.conv.groups);
  node->dtype = NNK_F32;
  node->shape = (nnk_shape){4, {x->dims[0], channels}};
  for (int i = 0; i < 2; i++) {
    int64_t extra =
        nnk_window_reach(window, i) - window->stride[i] - window->pad_begin[i] - window->pad_end[i];
    nnk_dim spread = nnk_dim_apply(&b, NNK_DIM_MUL, x->dims[2 + i], window->stride[i]);
    node->shape.dims[2 + i] = nnk_dim_apply(&b, NNK_DIM_ADD, spread, extra);
  }
  NNK_TRY(b.status);
  return nnk_expect_bias(graph, node, channels, diag);
}

// Adds one input feature map, spread by one kernel, to an output feature map.
static void spread_feature_map(const nnk_evaluation *e, const float *feature_map,
                               const float *kernel, double *sums) {
  const nnk_window *window = &e->node->attrs.conv.window;
  const int64_t *in = e->inputs[0].shape, *out = e->out->shape;
  for (int64_t pixel = 0; pixel < in[2] * in[3]; pixel++)
    for (int64_t ky = 0; ky < window->kernel[0]; ky++)
      for (int64_t kx = 0; kx < window->kernel[1]; kx++) {
        int64_t y = nnk_window_tap(window, 0, pixel / in[3], ky);
        int64_t x = nnk_window_tap(window, 1, pixel % in[3], kx);
        if (y >= 0 && y < out[2] && x >= 0 && x < out[3])
          sums[y * out[3] + x] += (double)feature_map[pixel] * kernel[ky * window->kernel[1] + kx];
      }
}

static nnk_status evaluate(const nnk_evaluation *e) {
  const int64_t *in = e->inputs[0].shape, *w = e->inputs[1].shape, *shape = e->out->shape;
  const float *image = e->inputs[0].data, *weights = e->inputs[1].data;
  int64_t pixels = shape[2] * shape[3], group_inputs = w[0] / e->node->attrs.conv.groups;
  double *sums = NNK_NEW(e->scratch, double, pixels);
  if (!sums) return nnk_out_of_memory(e->diag);
  float *out = e->out->data;
  for (int64_t feature_map = 0; feature_map < shape[0] * shape[1]; feature_map++) {
    int64_t n = feature_map / shape[1], m = feature_map % shape[1], first = m / w[1] * group_inputs;
    for (int64_t i = 0; i < pixels; i++) sums[i] = nnk_bias_of(e, m);
    for (int64_t c = first; c < first + group_inputs; c++)
      spread_feature_map(e, image + (n * in[1] + c) * in[2] * in[3],
                         weights + (c * w[1] + m % w[1]) * w[2] * w[3], sums);
    for (int64_t i = 0; i < pixels; i++) *out++ = nnk_bounded(sums[i], e->node->attrs.conv.bounds);
  }
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  nnk_bytes_printf(text, " as Conv2DBackpropInput");
  nnk_print_convolution(graph, node, text);
}

static int64_t macs(const nnk_node *node) {
  const nnk_dim *w = node->inputs[1]->shape.dims;
  return nnk_saturating_mul(nnk_shape_elements(&node->inputs[0]->shape), w[1] * w[2] * w[3]);
}

const nnk_op nnk_op_conv_transpose = {
    .name = "conv_transpose",
    .engine = NNK_ENGINE_CONV,
    .min_inputs = 2,
    .max_inputs = 3,
    .infer = infer,
    .reference = evaluate,
    .macs = macs,
    .print = print,
};
