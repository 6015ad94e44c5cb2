// The reshapes and transposes between a value and the node that computed it.
#pragma once

#include "passes/match.h"

enum { NNK_MAX_CHAIN = 6 };

typedef struct nnk_chain {
  int length;
  nnk_node *moves[NNK_MAX_CHAIN];  // from the value back towards its source; none has its own grid
  nnk_node *source;
  bool is_private;  // each move has one reader
} nnk_chain;

nnk_chain nnk_chain_to(nnk_node *value);
// Whether two chains move the same elements to the same places.
bool nnk_same_moves(const nnk_chain *a, const nnk_chain *b);
// Moves x, which has the source's shape, as the chain moves its source.
nnk_node *nnk_replay(nnk_rewriter *rw, const nnk_chain *chain, nnk_node *x);

// Some axes of a move's result, and the axes of its input that hold the same elements.
typedef struct nnk_axis_match {
  int64_t result, input;
} nnk_axis_match;

// The least match that includes `axes`: a reshape may have merged them with others, or cut them
// from one. Axes of size 1 are in no match.
nnk_axis_match nnk_trace_axes(const nnk_node *move, int64_t axes);
// The axes of a result of `rank` axes along which `shape`, broadcast to it, is not of size 1.
int64_t nnk_long_axes(const nnk_shape *shape, int rank);
// `shape` with size 1 along every axis but `axes`.
nnk_shape nnk_only_axes(nnk_shape shape, int64_t axes);
