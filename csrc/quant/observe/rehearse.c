#include "quant/observe/part.h"
#include "quant/quantize.h"

static nnk_status rehearse(nnk_cutter *cutter, nnk_part *part, const nnk_samples *samples,
                           nnk_diag *diag) {
  const nnk_graph *graph = cutter->graph;
  void **values = NNK_NEW(cutter->arena, void *, graph->id_count);
  const void **inputs = NNK_NEW(cutter->arena, const void *, graph->inputs.count);
  if (!values || !inputs) return nnk_out_of_memory(diag);
  for (int64_t i = 0; i < graph->outputs.count; i++) {
    nnk_node *y = graph->outputs.items[i].node;
    if (values[y->id] || y->input_count == 0) continue;
    values[y->id] = nnk_arena_raw(cutter->arena, nnk_node_bytes(y));
    if (!values[y->id] || !NNK_PUSH(cutter->arena, &part->outputs, y))
      return nnk_out_of_memory(diag);
  }
  NNK_TRY(nnk_part_open(cutter, part, diag));
  for (int64_t index = 0;; index++) {
    bool found = false;
    NNK_TRY(nnk_read_sample(graph, samples, index, inputs, &found, diag));
    if (!found) return NNK_OK;
    for (int64_t i = 0; i < graph->inputs.count; i++)
      values[graph->inputs.items[i].node->id] = (void *)inputs[i];
    NNK_TRY(nnk_part_run(part, values, values, diag));
  }
}

nnk_status nnk_rehearse(const nnk_graph *graph, const nnk_samples *samples, const nnk_env *env,
                        nnk_diag *diag) {
  nnk_arena arena = nnk_arena_make(graph->arena.allocator);
  nnk_cutter cutter;
  nnk_part part = {0};
  nnk_status status = nnk_cutter_make(graph, env, &arena, &cutter, diag);
  if (status == NNK_OK) status = rehearse(&cutter, &part, samples, diag);
  nnk_part_close(&part);
  nnk_arena_release(&arena);
  return status;
}
