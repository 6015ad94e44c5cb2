// Loads, stores and copies: the same box on both sides, one of which may be any strided view.
#include "kernels/copy.h"

#include "runtime/stage.h"
#include "runtime/stages/digits.h"

static bool valid(const nnk_group *group, const nnk_stage *stage) {
  if (stage->operand_count != 1) return false;
  const nnk_operand *in = &stage->operands[0], *out = &stage->out;
  for (int axis = NNK_Y; axis < NNK_AXES; axis++)
    if (!nnk_same_extent(group, in, out, axis)) return false;
  nnk_format from = nnk_format_of(group, in), to = nnk_format_of(group, out);
  bool converts = (from.dtype == NNK_F32 && nnk_is_activation(to.dtype)) ||
                  (to.dtype == NNK_F32 && nnk_is_activation(from.dtype));
  return (converts || nnk_same_format(from, to)) &&
         (nnk_buffer_is_plain(nnk_buffer_of(group, in)) ||
          nnk_buffer_is_plain(nnk_buffer_of(group, out)));
}

typedef struct {
  nnk_copy copy;
  nnk_isa isa;
  bool storing;  // the view is written and the tile read
  const nnk_buffer *view;
  nnk_box box;  // in the view's coordinates
  int64_t tile_strides[NNK_AXES];
} transfer;

static void add_axis(transfer *t, int64_t size, int64_t view_stride, int64_t tile_stride) {
  t->copy.axes[t->copy.axis_count++] = t->storing ? (nnk_copy_axis){size, view_stride, tile_stride}
                                                  : (nnk_copy_axis){size, tile_stride, view_stride};
}

// Copies the box from `axis` inwards, a block of the view's factors at a time.
static void copy_blocks(transfer *t, int axis, unsigned char *view, unsigned char *tile) {
  if (axis == NNK_AXES) {
    t->copy.to = t->storing ? view : tile;
    t->copy.from = t->storing ? tile : view;
    nnk_copy_run(&t->copy, t->isa);
    return;
  }
  int64_t sizes[NNK_MAX_FACTORS] = {1}, strides[NNK_MAX_FACTORS] = {0};
  int digits = 0, outer_axes = t->copy.axis_count;
  for (int64_t i = 0; i < t->view->factor_count; i++) {
    if (t->view->factors[i].axis != axis) continue;
    sizes[digits] = t->view->factors[i].size;
    strides[digits++] = t->view->factors[i].stride * nnk_element_bytes(t->view);
  }
  for (nnk_span rest = *nnk_box_axis(&t->box, axis); nnk_length(rest) > 0;) {
    nnk_block block = nnk_first_block(sizes, digits ? digits : 1, rest);
    int64_t unit = block.length / block.count;
    t->copy.axis_count = outer_axes;
    for (int i = block.level; i < digits; i++) {
      if (i > block.level) unit /= sizes[i];
      add_axis(t, i == block.level ? block.count : sizes[i], strides[i],
               unit * t->tile_strides[axis]);
    }
    copy_blocks(t, axis + 1, view + nnk_buffer_distance(t->view, axis, rest.begin), tile);
    rest.begin += block.length;
    if (nnk_length(rest) > 0) tile += block.length * t->tile_strides[axis];
  }
}

static int64_t rows_before_wrap(const nnk_tile *tile, int64_t y) {
  return tile->slots - (tile->first_slot + y - tile->box.y.begin) % tile->slots;
}

static void copy_between_ring_buffers(transfer *t, const nnk_tile *in, const nnk_tile *out) {
  nnk_box box = out->box;
  t->copy.axis_count = 2;
  t->copy.axes[0] = (nnk_copy_axis){nnk_length(box.x), out->pixel_stride, in->pixel_stride};
  t->copy.axes[1] = (nnk_copy_axis){nnk_length(box.c), out->channel_stride, in->channel_stride};
  for (int64_t y = box.y.begin; y < box.y.end; y++) {
    t->copy.to = nnk_tile_at(out, y, box.x.begin, box.c.begin);
    t->copy.from = nnk_tile_at(in, y, box.x.begin, box.c.begin);
    nnk_copy_run(&t->copy, t->isa);
  }
}

static nnk_status run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  const nnk_stage *stage = command->stage;
  const nnk_buffer *from = nnk_buffer_of(command->group, &stage->operands[0]);
  const nnk_buffer *to = nnk_buffer_of(command->group, &stage->out);
  transfer t = {.isa = command->program->isa};
  t.copy.from_format = nnk_buffer_format(from);
  t.copy.to_format = nnk_buffer_format(to);
  t.copy.streaming = nnk_buffer_is_streamed(to);
  if (from->memory == NNK_INPUT) t.copy.saw_not_finite = command->saw_not_finite;
  if (from->memory == NNK_RING_BUFFER && to->memory == NNK_RING_BUFFER) {
    copy_between_ring_buffers(&t, &command->in[0], &command->out);
    return NNK_OK;
  }
  t.storing = from->memory == NNK_RING_BUFFER || !nnk_buffer_is_plain(to);
  t.view = t.storing ? to : from;
  const nnk_tile *tile = t.storing ? &command->in[0] : &command->out;
  unsigned char *view = (t.storing ? command->out_memory : command->in_memory[0]) + t.view->offset +
                        nnk_buffer_distance(t.view, NNK_N, command->batch);
  t.tile_strides[NNK_Y] = tile->row_stride;
  t.tile_strides[NNK_X] = tile->pixel_stride;
  t.tile_strides[NNK_C] = tile->channel_stride;
  nnk_box box = command->box;
  t.box = box;
  t.box.c = nnk_shift(box.c, (t.storing ? &stage->out : &stage->operands[0])->first_channel);
  for (int64_t y = box.y.begin; y < box.y.end; y = t.box.y.end) {
    t.box.y = (nnk_span){y, nnk_min(box.y.end, y + rows_before_wrap(tile, y))};
    t.copy.axis_count = 0;
    copy_blocks(&t, NNK_Y, view, nnk_tile_at(tile, y, box.x.begin, box.c.begin));
  }
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_copy = {
    .name = "copy", .engine = NNK_ENGINE_DMA, .takes_any_view = true, .valid = valid, .run = run};
