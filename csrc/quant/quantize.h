// Post-training quantization: marks a simplified, static graph and rounds its weights.
#pragma once

#include "ir/graph.h"
#include "nnkit_quant.h"
#include "quant/arithmetic.h"

// `target` steers the choice of precisions. The figures go in graph->quality. Falling short
// of min_psnr is logged as NNK_LOG_WARNING, with the worst layers; NNK_QUANT_AUTO fails if it is
// also under 30 dB. The scales that a graph came with are kept. After a failure the graph is fit
// only to be destroyed.
nnk_status nnk_quantize_graph(nnk_graph *graph, const nnk_quantize_options *options,
                              const nnk_target *target, const nnk_env *env, nnk_diag *diag);

// The same, for a compiler that rounds in its own way. It is taken to put 256 levels between each
// output channel's least and greatest weight, and to round a concatenation's parts by itself.
nnk_status nnk_quantize_in(const nnk_arithmetic *arithmetic, nnk_graph *graph,
                           const nnk_quantize_options *options, const nnk_target *target,
                           const nnk_env *env, nnk_diag *diag);

// The largest tensor that calibration takes whole; see samples/excerpt.h.
enum { NNK_MOST_STUDIED_BYTES = 256 << 20 };

// Whether the graph's grids were chosen by this quantizer, rather than by the model's author.
bool nnk_was_calibrated(const nnk_graph *graph);

// Whether any weights, or any tensor outside the frame conversions, have a grid.
bool nnk_graph_has_grids(const nnk_graph *graph);

typedef struct nnk_made_choice {
  nnk_tensor_choice tensor;
  nnk_remedy_choice remedy;
} nnk_made_choice;

typedef NNK_LIST(nnk_made_choice) nnk_choices;

// The choices that would mark the graph as it is marked. They point into the graph and the arena.
nnk_status nnk_graph_choices(const nnk_graph *graph, nnk_arena *arena, nnk_choices *choices,
                             nnk_diag *diag);

// Sets low[id] and high[id] to the least and greatest finite value of each computed float32 node.
// For other nodes, low is above high. The samples that the quantizer would relight count too.
nnk_status nnk_measure_ranges(const nnk_graph *graph, const nnk_quantize_options *options,
                              const nnk_env *env, float *low, float *high, nnk_diag *diag);

// Runs the graph on every sample, for the errors that a run would raise.
nnk_status nnk_rehearse(const nnk_graph *graph, const nnk_quantize_options *options,
                        const nnk_env *env, nnk_diag *diag);
