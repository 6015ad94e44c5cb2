// Looking things up by name, many times.
#pragma once

#include "ir/graph.h"

typedef struct nnk_named {
  const char *name;
  void *item;
} nnk_named;

typedef NNK_LIST(nnk_named) nnk_name_index;

void nnk_name_index_sort(nnk_name_index *names);
void *nnk_name_index_find(const nnk_name_index *sorted,
                          const char *name);  // NULL for none, or a NULL name

// The graph's nodes by the names of their tensors and ports, sorted.
nnk_status nnk_name_tensors(const nnk_graph *graph, nnk_arena *arena, nnk_name_index *names,
                            nnk_diag *diag);
// The model's own output: `node`, or what the frame conversion that ends in it reads.
nnk_node *nnk_inside_output(nnk_node *node);
