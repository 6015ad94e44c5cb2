// A compiled graph against a model, layer by layer.
#pragma once

#include "ir/graph.h"
#include "nnkit_quant.h"

typedef struct nnk_comparison {
  nnk_arena arena;  // holds the comparison itself, and all that it points to
  NNK_LIST(nnk_layer_comparison) layers;
  NNK_LIST(nnk_output_comparison) outputs;
} nnk_comparison;

// `program` was scheduled from `compiled`, and gives the outputs. `model` is static.
nnk_status nnk_compare_graphs(const nnk_program *program, const nnk_graph *compiled,
                              const nnk_graph *model, const nnk_compare_options *options,
                              const nnk_env *env, nnk_comparison **comparison, nnk_diag *diag);
void nnk_comparison_destroy(nnk_comparison *comparison);
