// Forms that no convolution matches are accepted here, so that a pass can say what is wrong.
#include "ir/ops/common.h"

static nnk_status infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  const nnk_depthwise_gradient_attrs *attrs = &node->attrs.depthwise_gradient;
  for (int i = 0; i < 2; i++) NNK_TRY(nnk_expect_dtype(node, i, NNK_F32, diag));
  NNK_TRY(nnk_expect_window(node, &attrs->window, diag));
  NNK_TRY(nnk_expect_within(node, "the filter format", attrs->filter_format, 0, NNK_FILTER_OTHER,
                            diag));
  node->dtype = NNK_F32;
  node->shape.rank = 4;
  for (int axis = 0; axis < 4; axis++) node->shape.dims[axis] = attrs->size[axis];
  return NNK_OK;
}

static void print(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  static const char *const FILTERS[] = {"NCHW", "HWCN", "other"};
  const nnk_depthwise_gradient_attrs *attrs = &node->attrs.depthwise_gradient;
  const nnk_window *window = &attrs->window;
  int64_t pads[] = {window->pad_begin[0], window->pad_begin[1], window->pad_end[0],
                    window->pad_end[1]};
  nnk_bytes_printf(text, " as DepthwiseConv2DBackpropInput");
  nnk_print_list(graph, "stride", window->stride, 2, text);
  nnk_print_list(graph, "dilation", window->dilation, 2, text);
  nnk_print_list(graph, "pads", pads, 4, text);
  nnk_bytes_printf(text, " groups=%lld filter=%s gradient=%s output=%s%s", (long long)attrs->groups,
                   FILTERS[attrs->filter_format], attrs->channels_last ? "NHWC" : "NCHW",
                   attrs->output_channels_last ? "NHWC" : "NCHW",
                   attrs->from_depthwise ? " from_depthwise" : "");
}

static nnk_size_lists sizes(nnk_attrs *attrs) {
  return (nnk_size_lists){.lists = {attrs->depthwise_gradient.size}, .length = 4};
}

const nnk_op nnk_op_depthwise_gradient = {
    .name = "depthwise_gradient",
    .engine = NNK_ENGINE_CONV,
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer,
    .sizes = sizes,
    .print = print,
};
