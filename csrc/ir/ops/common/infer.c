#include "base/limits.h"
#include "ir/ops/common.h"

nnk_status nnk_expect_dtype(const nnk_node *node, int input, nnk_dtype dtype, nnk_diag *diag) {
  nnk_dtype found = node->inputs[input]->dtype;
  if (found == dtype) return NNK_OK;
  return nnk_bad_node(diag, node, "input %d has type %s, where %s is needed", input,
                      nnk_dtype_name(found), nnk_dtype_name(dtype));
}

nnk_status nnk_expect_rank(const nnk_node *node, int input, int rank, nnk_diag *diag) {
  int found = node->inputs[input]->shape.rank;
  if (found == rank) return NNK_OK;
  return nnk_bad_node(diag, node, "input %d has rank %d, where %d is needed", input, found, rank);
}

nnk_status nnk_expect_axis(const nnk_node *node, int64_t axis, nnk_diag *diag) {
  int rank = node->inputs[0]->shape.rank;
  if (axis >= 0 && axis < rank) return NNK_OK;
  return nnk_bad_node(diag, node, "axis %lld is out of range for a tensor of rank %d",
                      (long long)axis, rank);
}

nnk_status nnk_expect_axes(const nnk_node *node, int64_t axes, nnk_diag *diag) {
  return axes ? nnk_expect_axis(node, 63 - __builtin_clzll((uint64_t)axes), diag) : NNK_OK;
}

nnk_status nnk_expect_within(const nnk_node *node, const char *what, int64_t value, int64_t least,
                             int64_t most, nnk_diag *diag) {
  if (value >= least && value <= most) return NNK_OK;
  return nnk_bad_node(diag, node, "%s is %lld, and must be from %lld to %lld", what,
                      (long long)value, (long long)least, (long long)most);
}

nnk_status nnk_expect_computable(const nnk_node *node, nnk_diag *diag) {
  return nnk_dtype_is_float(node->inputs[0]->dtype) ? nnk_expect_dtype(node, 0, NNK_F32, diag)
                                                    : NNK_OK;
}

nnk_status nnk_expect_bias(const nnk_graph *graph, const nnk_node *node, nnk_dim channels,
                           nnk_diag *diag) {
  if (node->input_count < 3) return NNK_OK;
  const nnk_node *bias = node->inputs[2];
  NNK_TRY(nnk_expect_dtype(node, 2, node->inputs[0]->dtype, diag));
  if (!nnk_is(bias, constant)) return nnk_bad_node(diag, node, "the bias is not a constant");
  if (bias->shape.rank == 1 && nnk_may_equal(bias->shape.dims[0], channels)) return NNK_OK;
  return nnk_bad_node(diag, node, "the bias has shape %s, but there are %s output channels",
                      NNK_SHAPE_TEXT(graph, &bias->shape), NNK_DIM_TEXT(graph, channels));
}

nnk_status nnk_expect_host_axis(const nnk_node *node, nnk_host_kind kind, nnk_diag *diag) {
  NNK_TRY(nnk_expect_within(node, "the kind of call", node->attrs.host.kind, kind, kind, diag));
  return nnk_expect_axis(node, node->attrs.host.parameters[0], diag);
}

nnk_status nnk_expect_indices(const nnk_node *node, bool elementwise, nnk_diag *diag) {
  const nnk_shape *x = &node->inputs[0]->shape, *indices = &node->inputs[1]->shape;
  if (node->inputs[1]->dtype != NNK_I32) NNK_TRY(nnk_expect_dtype(node, 1, NNK_I64, diag));
  if (!elementwise) return NNK_OK;
  NNK_TRY(nnk_expect_rank(node, 1, x->rank, diag));
  for (int axis = 0; axis < x->rank; axis++) {
    nnk_dim have = indices->dims[axis], most = x->dims[axis];
    if (axis != node->attrs.host.parameters[0] && !nnk_may_equal(have, most) && have > most)
      return nnk_bad_node(diag, node,
                          "the indices have size %lld on axis %d, and the data only %lld",
                          (long long)have, axis, (long long)most);
  }
  return NNK_OK;
}

void nnk_infer_like_input(nnk_node *node) {
  node->dtype = node->inputs[0]->dtype;
  node->shape = node->inputs[0]->shape;
}

nnk_status nnk_infer_declared_dtype(nnk_node *node, nnk_diag *diag) {
  int64_t dtype = node->attrs.type.dtype;
  if (dtype < 0 || dtype > UINT8_MAX || !nnk_dtype_size((nnk_dtype)dtype))
    return nnk_fail_at(diag, node, NNK_UNSUPPORTED, "element type %lld is not supported",
                       (long long)dtype);
  node->dtype = (nnk_dtype)dtype;
  return NNK_OK;
}

nnk_status nnk_infer_declared_shape(nnk_node *node, nnk_diag *diag) {
  const nnk_type_attrs *type = &node->attrs.type;
  if (type->rank < 0 || type->rank > NNK_MAX_RANK)
    return nnk_fail_at(diag, node, NNK_UNSUPPORTED, "rank %lld is outside the limit of %d axes",
                       (long long)type->rank, NNK_MAX_RANK);
  node->shape.rank = (int)type->rank;
  for (int axis = 0; axis < type->rank; axis++) node->shape.dims[axis] = type->dims[axis];
  return NNK_OK;
}

nnk_size_lists nnk_declared_sizes(nnk_attrs *attrs) {
  return (nnk_size_lists){.lists = {attrs->type.dims}, .length = NNK_MAX_RANK};
}

nnk_status nnk_infer_declared(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  (void)graph;
  NNK_TRY(nnk_infer_declared_dtype(node, diag));
  return nnk_infer_declared_shape(node, diag);
}

nnk_status nnk_infer_static(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  NNK_TRY(nnk_infer_declared(graph, node, diag));
  if (nnk_shape_is_static(&node->shape)) return NNK_OK;
  return nnk_fail_at(
      diag, node, NNK_UNSUPPORTED,
      "a constant cannot have the dynamic shape %s. Fix the inputs' sizes with `shapes`",
      NNK_SHAPE_TEXT(graph, &node->shape));
}

nnk_status nnk_infer_broadcast(nnk_graph *graph, nnk_node *node, nnk_diag *diag) {
  nnk_builder b = nnk_sizes_for(graph, node, diag);
  for (int i = 0; i < node->input_count; i++)
    nnk_broadcast(&b, &node->shape, &node->inputs[i]->shape, &node->shape);
  return b.status;
}

static nnk_status expect_window_size(const nnk_node *node, const char *what, int64_t value,
                                     nnk_diag *diag) {
  if (value < 1)
    return nnk_bad_node(diag, node, "%s is %lld, and must be positive", what, (long long)value);
  if (value > NNK_MAX_WINDOW)
    return nnk_fail_at(diag, node, NNK_UNSUPPORTED, "%s is %lld, over the limit of %d", what,
                       (long long)value, NNK_MAX_WINDOW);
  return NNK_OK;
}

nnk_status nnk_expect_window(const nnk_node *node, const nnk_window *window, nnk_diag *diag) {
  for (int i = 0; i < 2; i++) {
    NNK_TRY(expect_window_size(node, "a kernel size", window->kernel[i], diag));
    NNK_TRY(expect_window_size(node, "a stride", window->stride[i], diag));
    NNK_TRY(expect_window_size(node, "a dilation", window->dilation[i], diag));
    NNK_TRY(
        nnk_expect_within(node, "a pad", window->pad_begin[i], -NNK_MAX_DIM, NNK_MAX_DIM, diag));
    NNK_TRY(nnk_expect_within(node, "a pad", window->pad_end[i], -NNK_MAX_DIM, NNK_MAX_DIM, diag));
  }
  return NNK_OK;
}

nnk_status nnk_expect_convolution(const nnk_node *node, nnk_diag *diag) {
  const nnk_conv_attrs *conv = &node->attrs.conv;
  const nnk_shape *w = &node->inputs[1]->shape;
  for (int i = 0; i < 2; i++) {
    NNK_TRY(nnk_expect_dtype(node, i, NNK_F32, diag));
    NNK_TRY(nnk_expect_rank(node, i, 4, diag));
  }
  if (nnk_is_symbolic(w->dims[2]) || nnk_is_symbolic(w->dims[3]))
    return nnk_fail_at(diag, node, NNK_UNSUPPORTED,
                       "the kernel's size is dynamic. Fix it with `shapes`");
  NNK_TRY(nnk_expect_window(node, &conv->window, diag));
  if (conv->window.kernel[0] != w->dims[2] || conv->window.kernel[1] != w->dims[3])
    return nnk_bad_node(diag, node, "the kernel is %lldx%lld, but the weights are %lldx%lld",
                        (long long)conv->window.kernel[0], (long long)conv->window.kernel[1],
                        (long long)w->dims[2], (long long)w->dims[3]);
  NNK_TRY(nnk_expect_within(node, "the number of groups", conv->groups, 1, NNK_MAX_DIM, diag));
  if (!nnk_is_symbolic(w->dims[0]) && w->dims[0] % conv->groups)
    return nnk_bad_node(diag, node, "the weights' %lld channels do not divide into %lld groups",
                        (long long)w->dims[0], (long long)conv->groups);
  return NNK_OK;
}

nnk_status nnk_infer_window(nnk_graph *graph, nnk_node *node, const nnk_window *window,
                            nnk_dim channels, nnk_diag *diag) {
  const nnk_shape *x = &node->inputs[0]->shape;
  nnk_builder b = nnk_sizes_for(graph, node, diag);
  node->dtype = NNK_F32;
  node->shape = (nnk_shape){4, {x->dims[0], channels}};
  for (int i = 0; i < 2; i++) {
    int64_t pads = window->pad_begin[i] + window->pad_end[i], reach = nnk_window_reach(window, i);
    nnk_dim room = nnk_dim_apply(&b, NNK_DIM_ADD, x->dims[2 + i], pads - reach);
    if (!nnk_is_symbolic(room) && room < 0)
      return nnk_bad_node(
          diag, node,
          "the input is too small: its %s is %lld with padding, and the kernel spans %lld",
          i ? "width" : "height", (long long)(room + reach), (long long)reach);
    nnk_dim strides = nnk_dim_apply(&b, NNK_DIM_FLOOR_DIV, room, window->stride[i]);
    node->shape.dims[2 + i] = nnk_dim_apply(&b, NNK_DIM_ADD, strides, 1);
  }
  return b.status;
}
