// A program as text.
#include "runtime/file.h"
#include "runtime/walk.h"

static void list_buffer(const nnk_buffer *buffer, int index, nnk_bytes *text) {
  static const char *const MEMORIES[] = {"ring buffer", "resident", "dram",
                                         "constant",    "input",    "output"};
  const int64_t *shape = buffer->shape;
  nnk_bytes_printf(text, "  b%-3d %-11s %s[%lld,%lld,%lld,%lld] at %lld", index,
                   MEMORIES[buffer->memory], nnk_dtype_name((nnk_dtype)buffer->dtype),
                   (long long)shape[0], (long long)shape[1], (long long)shape[2],
                   (long long)shape[3], (long long)buffer->offset);
  if (buffer->memory >= NNK_INPUT) nnk_bytes_printf(text, " of #%lld", (long long)buffer->port);
  if (buffer->memory == NNK_RING_BUFFER)
    nnk_bytes_printf(text, ", %lld rows of %lld bytes%s", (long long)buffer->slots,
                     (long long)buffer->row_bytes, buffer->shared ? ", shared" : "");
  for (int64_t i = 0; i < buffer->factor_count && !nnk_buffer_is_plain(buffer); i++) {
    const nnk_factor *factor = &buffer->factors[i];
    nnk_bytes_printf(text, "%s %c%lld*%lld", i ? "" : ", strides", "nyxc"[factor->axis],
                     (long long)factor->size, (long long)factor->stride);
  }
  nnk_bytes_printf(text, "\n");
}

static void list_operand(const nnk_group *group, const nnk_operand *operand, nnk_bytes *text) {
  nnk_bytes_printf(text, " b%lld", (long long)operand->buffer);
  if (operand->channels != nnk_buffer_of(group, operand)->shape[NNK_C])
    nnk_bytes_printf(text, "[%lld:%lld]", (long long)operand->first_channel,
                     (long long)operand->first_channel + operand->channels);
}

static void list_stage(const nnk_program *program, const nnk_group *group, const nnk_stage *stage,
                       nnk_bytes *text) {
  nnk_bytes_printf(text, "   ");
  list_operand(group, &stage->out, text);
  nnk_bytes_printf(text, " = %s", stage->kind->name);
  for (int i = 0; i < stage->operand_count; i++) list_operand(group, &stage->operands[i], text);
  nnk_bytes_printf(text, "  up to %lldx%lldx%lld", (long long)stage->largest[0],
                   (long long)stage->largest[1], (long long)stage->largest[2]);
  if (stage->kind == &nnk_stage_conv)
    nnk_bytes_printf(text, " by %s", nnk_conv_algorithm_name(&stage->plan->conv));
  nnk_bytes_printf(text, "  ; %.100s\n", program->layers.items[stage->layer].info.name);
}

void nnk_program_list(const nnk_program *program, nnk_bytes *text) {
  nnk_bytes_printf(text, "target %s; bytes: %lld of constants, %lld spilled to DRAM\n",
                   program->target.name, (long long)program->constant_bytes,
                   (long long)program->sizes.spilled);
  for (int64_t g = 0; g < program->groups.count; g++) {
    const nnk_group *group = &program->groups.items[g];
    const nnk_tiling *t = &group->tiling;
    nnk_bytes_printf(text, "\ngroup %lld%s\n", (long long)g, t->on_host ? " on the host" : "");
    for (int i = 0; i < group->buffer_count; i++) list_buffer(&group->buffers[i], i, text);
    nnk_bytes_printf(text,
                     "  for %lld channels by %lld, %lld items, %lld columns by %lld, %lld rows by "
                     "%lld in iterations of %lld (%lld jobs, of up to %lld parts):\n",
                     (long long)t->extent[NNK_C], (long long)t->tile_channels,
                     (long long)t->extent[NNK_N], (long long)t->extent[NNK_X],
                     (long long)t->tile_width, (long long)t->extent[NNK_Y],
                     (long long)t->tile_height, (long long)t->iteration_rows,
                     (long long)nnk_job_count(t), (long long)nnk_max(t->parts, 1));
    for (int s = 0; s < group->stage_count; s++)
      list_stage(program, group, &group->stages[s], text);
  }
}
