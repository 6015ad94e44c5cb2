// Adds rows and columns round an image: one value, the edge repeated, or a reflection.
#include "base/limits.h"
#include "kernels/copy.h"
#include "runtime/stage.h"

static bool valid(const nnk_group *group, const nnk_stage *stage) {
  const nnk_pad_stage *pad = &stage->parameters->pad;
  if (stage->operand_count != 1 || pad->border < 0 || pad->border > NNK_BORDER_REFLECT)
    return false;
  const nnk_operand *in = &stage->operands[0];
  for (int i = 0; i < 2; i++) {
    int64_t size = nnk_extent_of(group, in, NNK_Y + i);
    int64_t most = pad->border == NNK_BORDER_REFLECT ? size - 1 : NNK_MAX_DIM;
    if (pad->begin[i] < 0 || pad->end[i] < 0 || pad->begin[i] > most || pad->end[i] > most ||
        nnk_extent_of(group, &stage->out, NNK_Y + i) != pad->begin[i] + size + pad->end[i])
      return false;
  }
  return in->channels == stage->out.channels &&
         nnk_same_format(nnk_format_of(group, in), nnk_format_of(group, &stage->out));
}

static nnk_span reads(const nnk_stage *stage, int operand, int axis, nnk_span out, int64_t extent) {
  (void)operand;
  if (axis == NNK_C) return out;
  const nnk_pad_stage *pad = &stage->parameters->pad;
  int64_t before = pad->begin[axis - NNK_Y], after = pad->end[axis - NNK_Y];
  nnk_span span = nnk_shift(out, -before);
  if (pad->border == NNK_BORDER_VALUE) return span;
  if (pad->border == NNK_BORDER_EDGE) before = after = 0;
  // The first result already reads index `before`, and the last still reads extent - 1 - after.
  return (nnk_span){nnk_min(span.begin, extent - 1 - after),
                    nnk_max(span.end, before + nnk_min(out.end, 1))};
}

static int64_t source_index(int64_t border, int64_t index, int64_t size) {
  if (border != NNK_BORDER_REFLECT) return nnk_clamp(index, 0, size - 1);
  if (index < 0) return -index;
  return index < size ? index : 2 * (size - 1) - index;
}

static nnk_status run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  const nnk_pad_stage *pad = &command->stage->parameters->pad;
  const nnk_tile *in = &command->in[0], *out = &command->out;
  const int64_t *shape = nnk_buffer_of(command->group, &command->stage->operands[0])->shape;
  int64_t height = shape[NNK_Y], width = shape[NNK_X], left = pad->begin[1];
  const nnk_span parts[] = {{0, left}, {left, left + width}, {left + width, INT64_MAX}};
  int64_t outside_direction = pad->border == NNK_BORDER_REFLECT ? -1 : 0;
  nnk_box box = out->box;
  nnk_copy copy = {.to_format = out->format, .from_format = out->format, .axis_count = 2};
  for (int64_t y = box.y.begin; y < box.y.end; y++) {
    int64_t row = y - pad->begin[0];
    for (int part = 0; part < 3; part++) {
      nnk_span x = nnk_overlap(parts[part], box.x);
      if (!nnk_length(x)) continue;
      copy.to = nnk_tile_at(out, y, x.begin, box.c.begin);
      copy.from = &pad->value;
      copy.axes[0] = (nnk_copy_axis){nnk_length(x), out->pixel_stride, 0};
      copy.axes[1] = (nnk_copy_axis){nnk_length(box.c), out->channel_stride, 0};
      if (pad->border != NNK_BORDER_VALUE || (part == 1 && row >= 0 && row < height)) {
        copy.from = nnk_tile_at(in, source_index(pad->border, row, height),
                                source_index(pad->border, x.begin - left, width), box.c.begin);
        copy.axes[0].from_stride = (part == 1 ? 1 : outside_direction) * in->pixel_stride;
        copy.axes[1].from_stride = in->channel_stride;
      }
      nnk_copy_run(&copy, command->program->isa);
    }
  }
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_pad = {
    .name = "pad", .engine = NNK_ENGINE_DMA, .valid = valid, .reads = reads, .run = run};
