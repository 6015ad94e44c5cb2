// What the primitives share: checks with their messages, strided copies, and printing.
//
// Sizes that may differ once they are known are accepted; binding infers again, and checks them.
#pragma once

#include "ir/build.h"
#include "kernels/host/walk.h"

enum { NNK_MAX_DIMS_ELEMENTS = 256 };  // in a `dims` node
enum { NNK_COSTLY_ELEMENT = 32 };      // the `work` that a resize or a sort is taken to be

#define NNK_SHAPE_TEXT(graph, shape) (nnk_shape_format(&(graph)->symbols, shape).text)
#define NNK_DIM_TEXT(graph, dim) (nnk_dim_format(&(graph)->symbols, dim).text)
#define nnk_bad_node(diag, node, ...) nnk_fail_at(diag, node, NNK_BAD_MODEL, __VA_ARGS__)

static inline bool nnk_may_equal(nnk_dim x, nnk_dim y) {
  return x == y || nnk_is_symbolic(x) || nnk_is_symbolic(y);
}

static inline bool nnk_is_comparison(int64_t op) {
  return op == NNK_X_EQUAL || op == NNK_X_LESS || op == NNK_X_LESS_EQUAL;
}

// For arithmetic on sizes while inferring `node`.
static inline nnk_builder nnk_sizes_for(nnk_graph *graph, const nnk_node *node, nnk_diag *diag) {
  return (nnk_builder){graph, .origin = node->origin, .diag = diag};
}

// ---- Inference
nnk_status nnk_expect_dtype(const nnk_node *node, int input, nnk_dtype dtype, nnk_diag *diag);
nnk_status nnk_expect_rank(const nnk_node *node, int input, int rank, nnk_diag *diag);
nnk_status nnk_expect_axis(const nnk_node *node, int64_t axis, nnk_diag *diag);  // of input 0
nnk_status nnk_expect_axes(const nnk_node *node, int64_t axes, nnk_diag *diag);
nnk_status nnk_expect_within(const nnk_node *node, const char *what, int64_t value, int64_t least,
                             int64_t most, nnk_diag *diag);
// Input 0 is float32 or not a float: the other float types are only stored, never computed with.
nnk_status nnk_expect_computable(const nnk_node *node, nnk_diag *diag);
// Input 2, if there is one, is a constant with an element for each output channel.
nnk_status nnk_expect_bias(const nnk_graph *graph, const nnk_node *node, nnk_dim channels,
                           nnk_diag *diag);
// The call is of this kind and along an axis of input 0.
nnk_status nnk_expect_host_axis(const nnk_node *node, nnk_host_kind kind, nnk_diag *diag);
// Input 1 holds positions; with `elementwise`, one for each of some of input 0's elements.
nnk_status nnk_expect_indices(const nnk_node *node, bool elementwise, nnk_diag *diag);

void nnk_infer_like_input(nnk_node *node);
nnk_status nnk_infer_declared_dtype(nnk_node *node, nnk_diag *diag);  // from attrs.type
nnk_status nnk_infer_declared_shape(nnk_node *node, nnk_diag *diag);
nnk_status nnk_infer_declared(nnk_graph *graph, nnk_node *node, nnk_diag *diag);   // both
nnk_status nnk_infer_static(nnk_graph *graph, nnk_node *node, nnk_diag *diag);     // and no symbols
nnk_status nnk_infer_broadcast(nnk_graph *graph, nnk_node *node, nnk_diag *diag);  // the shape

nnk_size_lists nnk_declared_sizes(nnk_attrs *attrs);  // attrs.type.dims

// ---- Windows
nnk_status nnk_expect_window(const nnk_node *node, const nnk_window *window, nnk_diag *diag);
// Checks the operands, groups and window of either kind of convolution.
nnk_status nnk_expect_convolution(const nnk_node *node, nnk_diag *diag);
// A float32 image with input 0's batch, and a pixel for each place that the window takes.
nnk_status nnk_infer_window(nnk_graph *graph, nnk_node *node, const nnk_window *window,
                            nnk_dim channels, nnk_diag *diag);

static inline int64_t nnk_window_reach(const nnk_window *window, int axis) {
  return (window->kernel[axis] - 1) * window->dilation[axis] + 1;
}
// The input position of a tap.
static inline int64_t nnk_window_tap(const nnk_window *window, int axis, int64_t out, int64_t tap) {
  return out * window->stride[axis] - window->pad_begin[axis] + tap * window->dilation[axis];
}

// ---- References
static inline float nnk_bounded(double value, nnk_bounds bounds) {
  if (value < bounds.low) return (float)bounds.low;
  return (float)(value > bounds.high ? bounds.high : value);
}
static inline double nnk_bias_of(const nnk_evaluation *e, int64_t channel) {
  return e->node->input_count > 2 ? ((const float *)e->inputs[2].data)[channel] : 0;
}

void nnk_repeat_element(void *to, const void *element, nnk_dtype dtype, int64_t count);

// One side of a copy, in elements.
typedef struct nnk_copy_side {
  void *data;
  int64_t offset, strides[NNK_MAX_RANK];
} nnk_copy_side;

nnk_copy_side nnk_side_of(const nnk_dense *x);
// Copies a box with the type and shape of `box`.
void nnk_copy_box(const nnk_dense *box, nnk_copy_side to, nnk_copy_side from);

bool nnk_always(const nnk_node *node);
bool nnk_stored_host_call(const nnk_node *node, nnk_host_call *call);  // attrs.host
nnk_status nnk_evaluate_on_host(const nnk_evaluation *e);

// ---- Printing. Each item starts with a space.
void nnk_print_list(const nnk_graph *graph, const char *name, const nnk_dim *values, int64_t count,
                    nnk_bytes *text);
void nnk_print_axes(int64_t axes, nnk_bytes *text);
void nnk_print_bounds(nnk_bounds bounds, nnk_bytes *text);
void nnk_print_window(const nnk_graph *graph, const nnk_window *window, nnk_bytes *text);
void nnk_print_convolution(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text);
void nnk_print_elements(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text);
void nnk_print_host_axis(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text);
void nnk_print_combining(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text);
