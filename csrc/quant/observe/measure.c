// The plain ranges of a graph's tensors, for tools that choose their own grids.
#include <math.h>

#include "ir/build.h"
#include "quant/observe/probe.h"
#include "quant/quantize.h"

typedef struct ranges {
  float *low, *high;
} ranges;

static void widen_range(void *user, const nnk_node *node, const void *data) {
  const ranges *r = user;
  if (node->dtype != NNK_F32) return;
  const float *values = data;
  float low = r->low[node->id], high = r->high[node->id];
  for (int64_t i = nnk_shape_elements(&node->shape) - 1; i >= 0; i--) {
    low = values[i] < low && isfinite(values[i]) ? values[i] : low;
    high = values[i] > high && isfinite(values[i]) ? values[i] : high;
  }
  r->low[node->id] = low;
  r->high[node->id] = high;
}

static nnk_status measure(nnk_probe *probe, const nnk_samples *samples, const nnk_env *env,
                          ranges *r, nnk_diag *diag) {
  const void **inputs = NNK_NEW(&probe->arena, const void *, probe->graph->inputs.count);
  if (!inputs) return nnk_out_of_memory(diag);
  NNK_FOR_NODES(node, probe->graph) {
    r->low[node->id] = INFINITY;
    r->high[node->id] = -INFINITY;
    probe->watched[node->id] = node->dtype == NNK_F32 && !nnk_is_known(node);
    probe->watched[node->id] |= nnk_is(node, encode_frame);  // it refuses what would turn white
  }
  NNK_TRY(nnk_probe_compile(probe, env, diag));
  for (int64_t index = 0;; index++) {
    bool found = false;
    NNK_TRY(nnk_progress(env, "measuring ranges", index, samples->count, diag));
    NNK_TRY(nnk_read_sample(probe->graph, samples, index, inputs, &found, diag));
    if (!found) return NNK_OK;
    NNK_TRY(nnk_probe_run(probe, inputs, widen_range, r, diag));
  }
}

nnk_status nnk_measure_ranges(const nnk_graph *graph, const nnk_samples *samples,
                              const nnk_env *env, float *low, float *high, nnk_diag *diag) {
  nnk_probe probe;
  nnk_status status = nnk_probe_make(graph, &probe, diag);
  if (status == NNK_OK) status = measure(&probe, samples, env, &(ranges){low, high}, diag);
  nnk_probe_release(&probe);
  return status;
}
