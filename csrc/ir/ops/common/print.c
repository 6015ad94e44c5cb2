#include <math.h>

#include "ir/ops/common.h"

void nnk_print_list(const nnk_graph *graph, const char *name, const nnk_dim *values, int64_t count,
                    nnk_bytes *text) {
  nnk_bytes_printf(text, " %s=[", name);
  for (int64_t i = 0; i < count; i++)
    nnk_bytes_printf(text, "%s%s", i ? "," : "", NNK_DIM_TEXT(graph, values[i]));
  nnk_bytes_printf(text, "]");
}

void nnk_print_axes(int64_t axes, nnk_bytes *text) {
  nnk_bytes_printf(text, " axes=[");
  for (int axis = 0; axes >> axis; axis++)
    if (axes >> axis & 1) nnk_bytes_printf(text, "%d%s", axis, axes >> axis > 1 ? "," : "");
  nnk_bytes_printf(text, "]");
}

void nnk_print_bounds(nnk_bounds bounds, nnk_bytes *text) {
  if (bounds.low != -INFINITY || bounds.high != INFINITY)
    nnk_bytes_printf(text, " clamp=[%g,%g]", bounds.low, bounds.high);
}

void nnk_print_window(const nnk_graph *graph, const nnk_window *w, nnk_bytes *text) {
  int64_t pads[] = {w->pad_begin[0], w->pad_begin[1], w->pad_end[0], w->pad_end[1]};
  nnk_print_list(graph, "kernel", w->kernel, 2, text);
  if (w->stride[0] * w->stride[1] != 1) nnk_print_list(graph, "stride", w->stride, 2, text);
  if (w->dilation[0] * w->dilation[1] != 1) nnk_print_list(graph, "dilation", w->dilation, 2, text);
  if (pads[0] | pads[1] | pads[2] | pads[3]) nnk_print_list(graph, "pads", pads, 4, text);
}

void nnk_print_convolution(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  const nnk_conv_attrs *conv = &node->attrs.conv;
  nnk_print_window(graph, &conv->window, text);
  if (conv->groups != 1) nnk_bytes_printf(text, " groups=%lld", (long long)conv->groups);
  if (conv->from_depthwise) nnk_bytes_printf(text, " from_depthwise");
  nnk_print_bounds(conv->bounds, text);
}

void nnk_print_elements(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  enum { MOST_SHOWN = 8, SHOWN_OF_MANY = 3 };
  bool one = nnk_is(node, fill) || !node->shape.rank;
  int64_t count = one ? 1 : nnk_shape_elements(&node->shape);
  int64_t shown = count <= MOST_SHOWN ? count : SHOWN_OF_MANY;
  nnk_bytes_printf(text, one ? " " : " [");
  for (int64_t i = 0; i < shown; i++) {
    if (i) nnk_bytes_printf(text, ",");
    if (nnk_dtype_is_float(node->dtype) || node->dtype == NNK_U64)
      nnk_bytes_printf(text, "%g", nnk_real_at(node, i));
    else
      nnk_bytes_printf(text, "%s", NNK_DIM_TEXT(graph, nnk_integer_at(node, i)));
  }
  if (!one) nnk_bytes_printf(text, shown < count ? ",...]" : "]");
}

void nnk_print_host_axis(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  nnk_bytes_printf(text, " axis=%s", NNK_DIM_TEXT(graph, node->attrs.host.parameters[0]));
}

void nnk_print_combining(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text) {
  static const char *const NAMES[] = {"replace", "add", "mul", "max", "min"};
  nnk_bytes_printf(text, " %s", NAMES[node->attrs.host.parameters[1]]);
  nnk_print_host_axis(graph, node, text);
}
