// The record of a primitive: all that the graph, folding and the manual know of it. The primitives
// are listed in ir/primitives.h.
#pragma once

#include "ir/graph.h"
#include "target/rules.h"

// The attributes of a node that are sizes, and so may be symbolic.
typedef struct nnk_size_lists {
  nnk_dim *lists[2];  // the second may be NULL
  int64_t length;     // of each
} nnk_size_lists;

typedef struct nnk_evaluation {
  const nnk_node *node;     // static, and not empty
  const nnk_dense *inputs;  // an operand of a map may be smaller than its node, and broadcast
  const nnk_dense *out;
  nnk_arena *scratch;
  nnk_diag *diag;
} nnk_evaluation;

struct nnk_op {
  const char *name;
  nnk_engine engine;  // where it runs on an NPU, when no rule objects
  int min_inputs, max_inputs;
  // Checks inputs and attributes, which may be anything, and sets node->dtype and node->shape.
  nnk_status (*infer)(nnk_graph *graph, nnk_node *node, nnk_diag *diag);
  // Computes a static node from dense inputs, plainly, for constant folding. Ignores the grid.
  nnk_status (*reference)(const nnk_evaluation *e);  // NULL for a node with no inputs
  // If set, and true for this node: it runs on the host, whole, as `call`. That is so for all of
  // NNK_HOST_OPS, and for a product, a reduce or matmul of integers, and a cast, unless from a type
  // that nnk_map_takes to a float type or bool that it takes.
  bool (*host_call)(const nnk_node *node, nnk_host_call *call);
  // If set, and true for this node: each result is one of its inputs' values, unchanged. That is so
  // for reshape, transpose, slice, expand, tile, concat, a pad with no new value but 0, and a
  // maximum pool, maximum, minimum and nearest resample.
  bool (*keeps_grid)(const nnk_node *node);
  // Binding replaces the symbols in these. NULL if no attribute is a size.
  nnk_size_lists (*sizes)(nnk_attrs *attrs);
  // Of a node whose first two inputs are static. NULL is 0.
  int64_t (*macs)(const nnk_node *node);
  // Roughly, the operations that `reference` takes for each element, apart from MACs. NULL is 1.
  int64_t (*work)(const nnk_node *node);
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
