// Moves values between nearby places on chip: pixel shuffles both ways, channel shuffles, crops,
// strided slices and repeats. Only the outermost digit of rows, and of columns, travels far.
#include "base/limits.h"
#include "kernels/copy.h"
#include "runtime/stage.h"
#include "runtime/stages/digits.h"

// The digit that carries the result's `axis` along the operand's, or NULL.
static const nnk_digit *leading_digit(const nnk_rearrange_stage *r, int axis) {
  for (const nnk_digit *digit = r->digits; digit < r->digits + r->digit_count; digit++)
    if (digit->axis == axis) return digit->from == axis && digit->stride > 0 ? digit : NULL;
  return NULL;
}

static nnk_span reads(const nnk_stage *stage, int operand, int axis, nnk_span out, int64_t extent) {
  (void)operand, (void)extent;
  const nnk_rearrange_stage *r = &stage->parameters->rearrange;
  const nnk_digit *leading = leading_digit(r, axis);
  nnk_span span = {r->origin[axis], r->origin[axis] + 1};
  int64_t unit = 1;
  for (const nnk_digit *digit = r->digits; digit < r->digits + r->digit_count; digit++) {
    if (digit == leading) continue;
    if (digit->axis == axis) unit *= digit->size;
    if (digit->from != axis) continue;
    int64_t travel = (digit->size - 1) * digit->stride;
    if (travel < 0)
      span.begin += travel;
    else
      span.end += travel;
  }
  if (leading) {
    span.begin += nnk_floor_div(out.begin, unit) * leading->stride;
    span.end += nnk_floor_div(out.end - 1, unit) * leading->stride;
  }
  return span;
}

static bool valid(const nnk_group *group, const nnk_stage *stage) {
  const nnk_rearrange_stage *r = &stage->parameters->rearrange;
  if (stage->operand_count != 1 || r->digit_count < 0 || r->digit_count > NNK_MAX_FACTORS)
    return false;
  const nnk_operand *in = &stage->operands[0];
  int64_t sizes[NNK_AXES] = {1, 1, 1, 1}, last_axis = NNK_Y;
  for (const nnk_digit *digit = r->digits; digit < r->digits + r->digit_count; digit++) {
    if (digit->axis < last_axis || digit->axis > NNK_C || digit->from < NNK_Y ||
        digit->from > NNK_C || digit->size < 2 || digit->stride < -NNK_MAX_WINDOW ||
        digit->stride > NNK_MAX_WINDOW)
      return false;
    last_axis = digit->axis;
    sizes[last_axis] = nnk_saturating_mul(sizes[last_axis], digit->size);
  }
  if (!nnk_has_extents(group, &stage->out, sizes[NNK_Y], sizes[NNK_X], sizes[NNK_C])) return false;
  for (int axis = NNK_Y; axis < NNK_AXES; axis++) {
    int64_t extent = nnk_extent_of(group, in, axis);
    if (r->origin[axis] < 0 || r->origin[axis] >= extent) return false;
    nnk_span span = reads(stage, 0, axis, (nnk_span){0, sizes[axis]}, extent);
    if (span.begin < 0 || span.end > extent) return false;
  }
  return nnk_same_format(nnk_format_of(group, in), nnk_format_of(group, &stage->out));
}

typedef struct {
  const nnk_command *command;
  nnk_copy copy;
  int64_t to[NNK_AXES];
} mover;

typedef struct {
  int64_t at[NNK_AXES];
} position;

// Along the columns or the channels.
static int64_t stride_along(const nnk_tile *tile, int64_t axis) {
  return axis == NNK_X ? tile->pixel_stride : tile->channel_stride;
}

static void move_blocks(mover *m, int axis, position from) {
  const nnk_tile *in = &m->command->in[0], *out = &m->command->out;
  if (axis == NNK_AXES) {
    m->copy.to = nnk_tile_at(out, m->to[NNK_Y], m->to[NNK_X], m->to[NNK_C]);
    m->copy.from = nnk_tile_at(in, from.at[NNK_Y], from.at[NNK_X], from.at[NNK_C]);
    nnk_copy_run(&m->copy, m->command->program->isa);
    return;
  }
  const nnk_rearrange_stage *r = &m->command->stage->parameters->rearrange;
  const nnk_digit *own = r->digits;
  while (own < r->digits + r->digit_count && own->axis < axis) own++;
  // Rows are in ring buffers, so digits that move along them, and all outside those, go one at a
  // time.
  int64_t sizes[NNK_MAX_FACTORS];
  int digits = 0, strided = 0, outer_axes = m->copy.axis_count;
  for (; own + digits < r->digits + r->digit_count && own[digits].axis == axis; digits++) {
    sizes[digits] = own[digits].size;
    if (axis == NNK_Y || own[digits].from == NNK_Y) strided = digits + 1;
  }
  nnk_box box = out->box;
  for (nnk_span rest = *nnk_box_axis(&box, axis); nnk_length(rest) > 0;) {
    nnk_block block = {digits - strided, 1, 1};
    if (strided < digits) block = nnk_first_block(sizes + strided, digits - strided, rest);
    position start = from;
    int64_t unit = 1;
    m->copy.axis_count = outer_axes;
    for (int i = digits - 1; i >= 0; unit *= sizes[i--]) {
      start.at[own[i].from] += rest.begin / unit % sizes[i] * own[i].stride;
      int outermost = strided + block.level;
      if (i < outermost) continue;
      int64_t count = i == outermost ? block.count : sizes[i];
      m->copy.axes[m->copy.axis_count++] = (nnk_copy_axis){
          count, unit * stride_along(out, axis), own[i].stride * stride_along(in, own[i].from)};
    }
    m->to[axis] = rest.begin;
    move_blocks(m, axis + 1, start);
    rest.begin += block.length;
  }
}

static nnk_status run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  const int64_t *origin = command->stage->parameters->rearrange.origin;
  mover m = {command, {.to_format = command->out.format, .from_format = command->out.format}};
  move_blocks(&m, NNK_Y, (position){{0, origin[NNK_Y], origin[NNK_X], origin[NNK_C]}});
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_rearrange = {
    .name = "rearrange", .engine = NNK_ENGINE_DMA, .valid = valid, .reads = reads, .run = run};
