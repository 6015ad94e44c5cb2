// The tiling decisions, with their reasons.
#include "tiling/plan/tiler.h"

static const char *why_it_starts(const nnk_tiled_group *tiled) {
  const nnk_lowered_op *first = tiled->ops[0];
  if (!first->position) return "it is the first";
  if (tiled[-1].group.tiling.on_host != tiled->group.tiling.on_host)
    return "the work changes between the NPU and its host";
  for (int s = 0; s < tiled->group.stage_count; s++)
    if (tiled->ops[s]->earliest > tiled[-1].ops[0]->position)
      return "it needs a whole tensor from the group before: a reduction, or another layout";
  return "joining it to the group before would not fit, or would cost more";
}

static void explain_group(const nnk_tiled_group *tiled, const nnk_program *program, int64_t index,
                          nnk_bytes *text) {
  const nnk_group *group = &program->groups.items[index];
  const nnk_tiling *t = &group->tiling;
  nnk_bytes_printf(text, "group %lld starts because %s.\n", (long long)index, why_it_starts(tiled));
  nnk_bytes_printf(
      text,
      "  %lldx%lldx%lld in tiles of %lldx%lldx%lld, %lld rows an iteration%s: the best that "
      "fits, at about %.0f cycles, %.0f DRAM bytes and %.0f bytes of ring buffers.\n",
      (long long)t->extent[NNK_Y], (long long)t->extent[NNK_X], (long long)t->extent[NNK_C],
      (long long)t->tile_height, (long long)t->tile_width, (long long)t->tile_channels,
      (long long)t->iteration_rows, tiled->found.choice.overlapped ? ", double buffered" : "",
      tiled->found.estimate.cycles, tiled->found.estimate.dram_bytes, tiled->found.footprint);
  for (int s = 0; s < group->stage_count; s++) {
    const nnk_stage *stage = &group->stages[s];
    const nnk_lowered_op *op = tiled->ops[s];
    const nnk_layer_info *layer = &program->layers.items[stage->layer].info;
    const nnk_buffer *out = nnk_buffer_of(group, &stage->out);
    // An op's loads and stores are stages too, and may be of its own kind.
    bool is_main = op == op->layer->main && stage->kind == op->kind;
    bool repeats =
        s + 1 < group->stage_count && tiled->ops[s + 1] == op && stage[1].kind == op->kind;
    if (is_main && !repeats)
      nnk_bytes_printf(text, "  %.200s: %s, %s. %s\n", layer->name, layer->engine, layer->precision,
                       layer->reason);
    if (out->memory == NNK_RESIDENT || out->memory == NNK_SPILLED)
      nnk_bytes_printf(text, "    a later group reads it, so %lld bytes %s.\n",
                       (long long)nnk_storage_bytes(tiled->storages[stage->out.buffer]),
                       out->memory == NNK_RESIDENT ? "stay on chip" : "go to DRAM");
  }
}

static void log_lines(const nnk_env *env, const nnk_bytes *text) {
  for (size_t begin = 0, end = 0; end < text->size; end++) {
    if (text->data[end] != '\n') continue;
    nnk_log(env, NNK_LOG_INFO, "%.*s", (int)(end - begin), text->data + begin);
    begin = end + 1;
  }
}

void nnk_explain_tiling(nnk_tiler *tiler, const nnk_tiled *tiled, const nnk_program *program) {
  const nnk_schedule_options *options = tiler->options;
  if (!options->decisions && !(options->env && options->env->log)) return;
  for (int64_t g = 0; g < tiled->groups.count; g++) {
    nnk_bytes text = nnk_bytes_make(tiler->lowered.arena->allocator);
    explain_group(&tiled->groups.items[g], program, g, &text);
    if (options->decisions) {
      nnk_bytes_append(options->decisions, text.data, text.size);
      options->decisions->failed |= text.failed;
    }
    if (!text.failed) log_lines(options->env, &text);
    nnk_bytes_release(&text);
  }
}
