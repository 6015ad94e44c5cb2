// The primitives. Each is one file in ir/ops that ends in one nnk_op, and one line here.
#pragma once

#include "ir/graph.h"

// A graph file stores a primitive by its name.
// clang-format off
#define NNK_OPS(X)                                                                          \
  X(input) X(constant)                                                                      \
  X(fill) /* one value, in any shape */                                                     \
  X(dims) /* a small int64 tensor of symbolic sizes; binding makes it a constant */         \
  X(conv) X(conv_transpose) X(matmul) X(pool) X(reduce) X(resample) X(softmax) X(normalize) \
  X(map) /* node->expr over float32 and bool operands, which broadcast as in NumPy */       \
  X(cast) X(reshape) X(transpose) X(slice) X(expand) X(tile) X(concat) X(pad)               \
  X(depthwise_gradient) /* only until a pass makes it a conv_transpose */                   \
  X(decode_frame) X(encode_frame) /* frame conversions */ \
  X(integer) X(gather) X(gather_elements) X(scatter) X(scan) X(top_indices)
// clang-format on

typedef struct nnk_evaluation {
  const nnk_node *node;     // static, and not empty
  const nnk_dense *inputs;  // an operand of a map may be smaller than its node, and broadcast
  const nnk_dense *out;
  nnk_arena *scratch;
  nnk_diag *diag;
} nnk_evaluation;

struct nnk_op {
  const char *name;
  int min_inputs, max_inputs;
  // Checks inputs and attributes, which may be anything, and sets node->dtype and node->shape.
  nnk_status (*infer)(nnk_graph *graph, nnk_node *node, nnk_diag *diag);
  // Computes a static node from dense inputs, plainly, for constant folding. Ignores the grid.
  nnk_status (*reference)(const nnk_evaluation *e);  // NULL for a node with no inputs
  // If set, and true for this node: it runs on the host, whole, as `call`. That is so for the last
  // line of NNK_OPS, and for a product, a reduce or matmul of integers, and a cast, unless from a
  // type that nnk_map_takes to a float type or bool that it takes.
  bool (*host_call)(const nnk_node *node, nnk_host_call *call);
  // If set, and true for this node: each result is one of its inputs' values, unchanged. That is so
  // for reshape, transpose, slice, expand, tile, concat, a pad with no new value but 0, and a
  // maximum pool, maximum, minimum and nearest resample.
  bool (*keeps_grid)(const nnk_node *node);
  void (*print)(const nnk_graph *graph, const nnk_node *node, nnk_bytes *text);  // attributes
};

#define X(name) extern const nnk_op nnk_op_##name;
NNK_OPS(X)
#undef X

#define nnk_is(node, primitive) ((node)->op == &nnk_op_##primitive)

const nnk_op *nnk_op_named(const char *name);  // or NULL

// Runs the primitive's `infer`, with the checks that all share: operand count and size limits.
nnk_status nnk_infer(nnk_graph *graph, nnk_node *node, nnk_diag *diag);
// A static node's type and shape, over `data`.
nnk_dense nnk_dense_of(const nnk_node *node, const void *data);

// The kernel's parameters for a static resample node; with one axis, axes[1] is {1, 1, 1, 0, 1, 1}.
nnk_resample nnk_resample_of(const nnk_node *node);
// As ONNX spells them.
const char *nnk_coordinates_name(nnk_coordinates coordinates);
const char *nnk_tie_name(nnk_tie tie);
