// Matching the tensors of a compiled graph with those of the model that it should equal.
#pragma once

#include "quant/observe/part.h"

typedef struct nnk_pairing {
  nnk_node **twins;  // by the id of a compiled node: the model's node that it equals, or NULL
  // The compiled nodes that are the model's inputs and outputs: inside any frame conversions.
  nnk_node **inputs, **outputs;
} nnk_pairing;

// Ports match by position, and other tensors by name and shape. Ports that do not are an error.
nnk_status nnk_pair_graphs(const nnk_graph *compiled, const nnk_graph *model, nnk_arena *arena,
                           nnk_pairing *pairing, nnk_diag *diag);

// Each copies a node's values, multiplying by its gains or dividing them out. `to` may be `from`.
void nnk_copy_with_gains(const nnk_node *node, const void *from, void *to);
void nnk_copy_without_gains(const nnk_node *node, const void *from, void *to);
// Rounds the values of a graph input to its grid, if it has one, as loading them does.
void nnk_round_as_loaded(const nnk_node *node, void *values);
// The share of `values` that the node's grid cannot reach.
double nnk_saturated_share(const nnk_node *node, const float *values);
