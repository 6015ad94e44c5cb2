// ONNX has no depthwise gradient, so one that no pass could decompose is written as it was read.
#include "onnx/write/writer.h"

nnk_out_value *nnk_write_depthwise_gradient(nnk_writer *w) {
  static const char *const FILTERS[] = {"NCHW", "HWCN", "other"};
  const nnk_depthwise_gradient_attrs *attrs = &w->node->attrs.depthwise_gradient;
  const nnk_window *window = &attrs->window;
  int64_t pads[] = {window->pad_begin[0], window->pad_begin[1], window->pad_end[0],
                    window->pad_end[1]};
  nnk_out_value *y = NNK_OUT(w, "DepthwiseConv2DBackpropInput", nnk_out_sizes(w, attrs->size, 4),
                             nnk_out_input(w, 0), nnk_out_input(w, 1));
  nnk_out_ints(w, "strides", window->stride, 2);
  nnk_out_ints(w, "dilations", window->dilation, 2);
  nnk_out_ints(w, "pads", pads, 4);
  nnk_out_int(w, "groups", attrs->groups);
  nnk_out_int(w, "from_depthwise", attrs->from_depthwise);
  nnk_out_string(w, "filter_format", FILTERS[attrs->filter_format]);
  nnk_out_string(w, "data_format", attrs->channels_last ? "NHWC" : "NCHW");
  nnk_out_string(w, "output_format", attrs->output_channels_last ? "NHWC" : "NCHW");
  return y;
}
