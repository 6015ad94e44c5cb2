// Rewrites, and the driver that walks, repeats, sweeps and verifies.
#pragma once

#include "ir/build.h"
#include "target/target.h"

typedef struct nnk_rewriter {
  nnk_builder build;         // inserts before the node in hand, with its origin
  const nnk_target *target;  // may be NULL
  const nnk_env *env;
  nnk_bytes *declined;  // NULL, or gets a line for each refusal
  bool changed;
  nnk_arena *scratch;  // released when this walk over the graph ends
  void *state;         // the pass's own; NULL when a walk begins
  int first_new_id;    // nodes from this id on were made for the node in hand
} nnk_rewriter;

// A walk visits each node that something reads, inputs first. Use counts are up to date, or too
// high. The nodes that a rewrite makes are visited next, so it must not match its own result for
// ever.
typedef struct nnk_pass {
  const char *name;     // "fuse-clamp"
  const char *summary;  // one line, for users
  const nnk_op *root;   // the primitive that it looks at; NULL for all
  nnk_status (*rewrite)(nnk_rewriter *rw, nnk_node *node);
} nnk_pass;

// Readers of `old` will read `replacement`, which gains old's origin and, if it is new or old was
// its only reader, old's name, gains and grid. Returns the builder's status if that has failed.
// `old` is the node in hand, and the two have equal values before old's rounding. The origins of
// the nodes that this leaves unread go to the replacement too, when the walk ends.
nnk_status nnk_replace(nnk_rewriter *rw, nnk_node *old, nnk_node *replacement);
// Makes a node from an edited copy of another, with that one's origin and marks but not its name.
nnk_node *nnk_rebuild(nnk_rewriter *rw, const nnk_node *prototype);
// The same, for a copy that differs only in one input. Either node may be NULL after a failure.
nnk_node *nnk_rebuild_with(nnk_rewriter *rw, const nnk_node *node, int slot, nnk_node *input);
// x's values on `grid`, which may be none: x itself if it is there already or is new and unread.
nnk_node *nnk_rounded(nnk_rewriter *rw, nnk_node *x, nnk_format grid);
// Records why a match was left alone. Returns NNK_OK.
nnk_status nnk_decline(nnk_rewriter *rw, const nnk_node *node, const char *format, ...)
    NNK_PRINTF(3, 4);

typedef struct nnk_pass_options {
  const nnk_target *target;
  const nnk_env *env;
  nnk_bytes *declined;
  // If set, called after each pass that changed the graph.
  nnk_status (*after)(void *user, const char *pass, const nnk_graph *graph, nnk_diag *diag);
  void *user;
} nnk_pass_options;

// Runs the passes in order, again and again until none changes anything. `changed` may be NULL.
nnk_status nnk_run_passes(nnk_graph *graph, const nnk_pass *const *passes, size_t count,
                          const nnk_pass_options *options, bool *changed, nnk_diag *diag);

const nnk_pass *nnk_pass_at(size_t index);  // NULL past the last
const nnk_pass *nnk_pass_named(const char *name);

// The first half of nnk_simplify: removes and folds, but leaves each elementwise step that no layer
// absorbs as a map of its own.
nnk_status nnk_fold_layers(nnk_graph *graph, const nnk_pass_options *options, nnk_diag *diag);

// Everything that comes before quantization: folding, recognition, fusion, and transposed
// convolutions as plain ones. Moves no rounding point, so it is safe on a quantized graph too.
nnk_status nnk_simplify(nnk_graph *graph, const nnk_pass_options *options, nnk_diag *diag);

// What the tiler needs after that: leaves no conv_transpose, softmax or normalize. They become
// reductions and maps, with the grids that docs/arithmetic.md gives them in a quantized graph.
nnk_status nnk_decompose(nnk_graph *graph, const nnk_pass_options *options, nnk_diag *diag);
