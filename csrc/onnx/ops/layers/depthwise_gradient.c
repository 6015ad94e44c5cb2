// DepthwiseConv2DBackpropInput, which ONNX lacks and training frameworks' exporters write.
#include <string.h>

#include "onnx/ops/call.h"

// Sizes that are a graph input's values stay symbolic until that input is fixed.
static void read_size(nnk_call *c, nnk_dim size[4]) {
  bool is_operand = c->input_count == 3;
  if (is_operand == (nnk_attr(c, "input_size") != NULL)) {
    nnk_invalid(c, "give input_size once: as an attribute, or as the first of three inputs");
  } else if (is_operand && nnk_is(c->x, input)) {
    if (nnk_dtype_is_float(c->x->dtype) || !nnk_shape_equal(&c->x->shape, NNK_SHAPE(4)))
      nnk_invalid(c, "input_size must be four integers");
    for (int i = 0; i < 4; i++) size[i] = nnk_dim_of_element(c->b, c->x, i);
  } else {
    nnk_integers list = nnk_read_sizes(c, "input_size", is_operand ? 0 : NNK_NO_INPUT);
    if (nnk_expect_count(c, list.count, 4, "input_size")) memcpy(size, list.at, 4 * sizeof *size);
  }
}

// Leaves both alone if the attribute is absent. `second` takes the second half of a list of four.
static void read_pairs(nnk_call *c, const char *name, int64_t first[2], int64_t second[2]) {
  nnk_integers list = nnk_read_integers(c, name, NNK_NO_INPUT);
  if (!list.count || !nnk_expect_count(c, list.count, second ? 4 : 2, name)) return;
  for (int i = 0; i < list.count; i++) {
    if (list.at[i] < 0)
      nnk_invalid(c, "'%s' has the negative value %lld", name, (long long)list.at[i]);
    if (i < 2)
      first[i] = list.at[i];
    else if (second)
      second[i - 2] = list.at[i];
  }
}

static nnk_node *depthwise_gradient(nnk_call *c) {
  nnk_node *operands[] = {nnk_operand_at(c, c->input_count - 2),
                          nnk_operand_at(c, c->input_count - 1)};
  if (!operands[1]) return nnk_invalid(c, "the gradient is missing");
  nnk_node prototype = NNK_PROTOTYPE(depthwise_gradient, operands[0], operands[1]);
  nnk_depthwise_gradient_attrs *attrs = &prototype.attrs.depthwise_gradient;
  nnk_window *window = &attrs->window;
  *window = (nnk_window){.kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
  read_pairs(c, "strides", window->stride, NULL);
  read_pairs(c, "dilations", window->dilation, NULL);
  read_pairs(c, "pads", window->pad_begin, window->pad_end);
  read_size(c, attrs->size);

  const char *filter = nnk_attr_text(c, "filter_format", "NCHW");
  attrs->filter_format = NNK_FILTER_OTHER;
  if (!strcmp(filter, "NCHW")) attrs->filter_format = NNK_FILTER_NCHW;
  if (!strcmp(filter, "HWCN")) attrs->filter_format = NNK_FILTER_HWCN;
  attrs->channels_last = nnk_attr_choice(c, "data_format", "NCHW NHWC");
  attrs->output_channels_last = nnk_attr(c, "output_format")
                                    ? nnk_attr_choice(c, "output_format", "NCHW NHWC")
                                    : attrs->channels_last;
  nnk_dim channels = attrs->size[attrs->channels_last ? 3 : 1];
  if (nnk_is_symbolic(channels)) nnk_require_attr(c, "groups");
  attrs->groups = nnk_attr_int(c, "groups", channels);
  attrs->from_depthwise = nnk_attr_int(c, "from_depthwise", 0) != 0;
  return nnk_emit(c->b, &prototype);
}

const nnk_operator nnk_depthwise_gradient_operators[] = {
    {{"DepthwiseConv2DBackpropInput", 1, "any",
      "data_format dilations filter_format from_depthwise groups input_size output_format pads "
      "strides",
      "depthwise_gradient conv_transpose",
      "Not standard ONNX. input_size is fixed at compile time."},
     2,
     3,
     depthwise_gradient},
    {{0}},
};
