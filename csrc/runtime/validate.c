// The checks that make it safe to run a program from any source. With these, and the executor's
// check of each box against its ring buffer, no command reads or writes outside the program's
// memories.
#include <math.h>

#include "base/limits.h"
#include "runtime/walk.h"

#define MOST_BYTES (INT64_C(1) << 44)
// Partial sums, such as a convolution's cut along its inputs, can outnumber a tensor's elements.
#define MOST_ELEMENTS (NNK_MAX_ELEMENTS * 16)

static bool within(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

static bool shape_valid(const int64_t *shape, int64_t least_channels) {
  int64_t elements = 1;
  for (int axis = 0; axis < NNK_AXES; axis++) {
    if (shape[axis] < (axis == NNK_C ? least_channels : 1)) return false;
    elements = nnk_saturating_mul(elements, nnk_max(shape[axis], 1));
  }
  return elements <= MOST_ELEMENTS;
}

static bool format_valid(const nnk_buffer *buffer) {
  if (!within(buffer->dtype, 1, NNK_BF16) || !nnk_element_bytes(buffer)) return false;
  if (buffer->dtype != NNK_U8 && buffer->dtype != NNK_I8 && buffer->dtype != NNK_I16)
    return buffer->zero_point == 0 && buffer->scale == 1;
  int64_t half = buffer->dtype == NNK_I16 ? 32768 : 128,
          least = buffer->dtype == NNK_U8 ? 0 : -half;
  return within(buffer->zero_point, least, least + 2 * half - 1) && buffer->scale > 0 &&
         buffer->scale <= 0x1.fffffep127 && isnormal((float)buffer->scale);
}

static bool factors_valid(const nnk_buffer *buffer) {
  if (!within(buffer->factor_count, 0, NNK_MAX_FACTORS)) return false;
  int64_t sizes[NNK_AXES] = {1, 1, 1, 1}, axis = 0;
  for (int64_t i = 0; i < buffer->factor_count; i++) {
    const nnk_factor *factor = &buffer->factors[i];
    if (!within(factor->axis, axis, NNK_C) || factor->size < 2) return false;
    axis = factor->axis;
    sizes[axis] = nnk_saturating_mul(sizes[axis], factor->size);
  }
  for (axis = 0; axis < NNK_AXES; axis++)
    if (sizes[axis] != nnk_max(buffer->shape[axis], 1)) return false;
  return buffer->shape[NNK_C] || !buffer->factor_count;
}

// Any buffer but a ring buffer may be empty, with no channels.
static bool layout_valid(const nnk_buffer *buffer) {
  if (buffer->memory != NNK_RING_BUFFER)
    return shape_valid(buffer->shape, 0) && factors_valid(buffer);
  return shape_valid(buffer->shape, 1) && buffer->slots > 0 && buffer->row_bytes > 0;
}

// The size of a buffer's memory, or -1 if there is no such memory.
static int64_t memory_bytes(const nnk_program *program, const nnk_buffer *buffer) {
  if (buffer->memory == NNK_RING_BUFFER) return program->sizes.ring_buffers;
  if (buffer->memory == NNK_RESIDENT) return program->sizes.residents;
  if (buffer->memory == NNK_SPILLED) return program->sizes.spilled;
  if (buffer->memory == NNK_CONSTANT) return program->constant_bytes;
  const nnk_tensor_info *port = NULL;
  if (buffer->memory == NNK_INPUT) port = nnk_program_input(program, (size_t)buffer->port);
  if (buffer->memory == NNK_OUTPUT) port = nnk_program_output(program, (size_t)buffer->port);
  bool usable =
      port && within(buffer->port, 0, INT32_MAX) && port->dtype == (nnk_dtype)buffer->dtype;
  return usable ? (int64_t)port->bytes : -1;
}

static const char *buffer_fault(const nnk_program *program, const nnk_buffer *buffer) {
  if (!format_valid(buffer)) return "has an impossible type or scale";
  if (!layout_valid(buffer)) return "has an impossible shape";
  int64_t size = nnk_element_bytes(buffer);
  if (buffer->offset % size || buffer->row_bytes % size) return "is misaligned";
  nnk_span reach = nnk_buffer_reach(buffer);
  if (reach.begin < 0 || reach.end > memory_bytes(program, buffer)) return "is out of bounds";
  return NULL;
}

static bool operand_valid(const nnk_group *group, const nnk_stage *stage,
                          const nnk_operand *operand) {
  if (!within(operand->buffer, 0, group->buffer_count - 1)) return false;
  const nnk_buffer *buffer = nnk_buffer_of(group, operand);
  int64_t channels = buffer->shape[NNK_C], least = stage->kind == &nnk_stage_host ? 0 : 1;
  return within(operand->first_channel, 0, channels) &&
         within(operand->channels, least, channels - operand->first_channel) &&
         (buffer->shape[NNK_N] == 1 || buffer->shape[NNK_N] == group->tiling.extent[NNK_N]) &&
         (stage->kind->takes_any_view || nnk_buffer_is_plain(buffer));
}

static bool overlap(const nnk_program *program, const nnk_buffer *a, const nnk_buffer *b) {
  bool same_memory = a->memory == b->memory && (a->memory != NNK_OUTPUT || a->port == b->port);
  if (!same_memory && !(program->target.has.is_npu && nnk_on_chip(a) && nnk_on_chip(b)))
    return false;
  return nnk_length(nnk_overlap(nnk_buffer_reach(a), nnk_buffer_reach(b))) > 0;
}

static bool works_in_place(const nnk_stage *stage, const nnk_buffer *out, const nnk_buffer *in) {
  return stage->kind == &nnk_stage_map && in != out && in->memory == NNK_RING_BUFFER &&
         out->memory == NNK_RING_BUFFER && in->dtype == NNK_F32 && out->dtype == NNK_F32 &&
         in->offset == out->offset && in->slots == out->slots && in->row_bytes == out->row_bytes;
}

static const char *stage_fault(const nnk_program *program, const nnk_group *group,
                               const nnk_stage *stage) {
  if (!operand_valid(group, stage, &stage->out) || !stage->out.channels)
    return "writes a buffer that it cannot";
  const nnk_buffer *out = nnk_buffer_of(group, &stage->out);
  if (out->memory == NNK_CONSTANT || out->memory == NNK_INPUT) return "writes read-only memory";
  for (int64_t i = 0; i < out->factor_count && out->memory != NNK_RING_BUFFER; i++)
    if (out->factors[i].stride <= 0) return "writes one place twice";
  for (int i = 0; i < stage->operand_count; i++) {
    if (!operand_valid(group, stage, &stage->operands[i])) return "reads a buffer that it cannot";
    const nnk_buffer *in = nnk_buffer_of(group, &stage->operands[i]);
    if (overlap(program, out, in) && !works_in_place(stage, out, in))
      return "writes over its own operand";
  }
  for (size_t i = 0; i < NNK_COUNT(stage->largest); i++)
    if (!within(stage->largest[i], 1, MOST_ELEMENTS)) return "has an impossible tile";
  return stage->kind->valid(group, stage) ? NULL : "has parameters that do not fit its buffers";
}

static bool tiling_valid(const nnk_tiling *tiling) {
  const int64_t *extent = tiling->extent;
  return shape_valid(extent, 1) && within(tiling->tile_channels, 1, extent[NNK_C]) &&
         within(tiling->tile_width, 1, extent[NNK_X]) &&
         within(tiling->tile_height, 1, extent[NNK_Y]) &&
         within(tiling->iteration_rows, 1, tiling->tile_height) &&
         within(tiling->warm_up, 0, NNK_MAX_WINDOW) &&
         within(tiling->parts, 0, nnk_min(tiling->tile_height, NNK_MAX_THREADS)) &&
         within(tiling->jobs, 1, nnk_max(extent[NNK_Y] * extent[NNK_X], 2 * NNK_MAX_THREADS));
}

static nnk_status validate_group(const nnk_program *program, int64_t index, nnk_diag *diag) {
  const nnk_group *group = &program->groups.items[index];
  if (!tiling_valid(&group->tiling))
    return nnk_fail(diag, NNK_BAD_PROGRAM, "damaged program: group %lld has impossible loops",
                    (long long)index);
  for (int i = 0; i < group->buffer_count; i++) {
    const char *fault = buffer_fault(program, &group->buffers[i]);
    if (fault)
      return nnk_fail(diag, NNK_BAD_PROGRAM, "damaged program: buffer %d of group %lld %s", i,
                      (long long)index, fault);
  }
  for (const nnk_stage *stage = group->stages; stage < group->stages + group->stage_count;
       stage++) {
    if (!within(stage->layer, 0, program->layers.count - 1))
      return nnk_fail(diag, NNK_BAD_PROGRAM, "damaged program: a stage belongs to no layer");
    const char *fault = stage_fault(program, group, stage);
    if (fault)
      return nnk_fail_in(diag, program, stage->layer, NNK_BAD_PROGRAM,
                         "damaged program: a %s stage %s", stage->kind->name, fault);
  }
  if (group->tiling.parts > 1 && !nnk_group_is_divisible(group))
    return nnk_fail(diag, NNK_BAD_PROGRAM, "damaged program: group %lld cannot be cut into parts",
                    (long long)index);
  return NNK_OK;
}

static bool price_valid(const nnk_price *price) {
  const int64_t amounts[] = {price->launch_cycles,    price->load_cycles,  price->weight_cycles,
                             price->compute_cycles,   price->store_cycles, price->dram_bytes,
                             price->scratchpad_bytes, price->idle_cycles};
  for (size_t i = 0; i < NNK_COUNT(amounts); i++)
    if (!within(amounts[i], 0, (int64_t)NNK_MOST_PRICE)) return false;
  return true;
}

// Its calls are numbered from 0, in order and with no gaps.
static bool plan_valid(const nnk_program *program) {
  int64_t call = -1;
  for (int64_t i = 0; i < program->layers.count; i++) {
    const nnk_layer *layer = &program->layers.items[i];
    if (!price_valid(&layer->price) || !within(layer->info.group, nnk_max(call, 0), call + 1))
      return false;
    call = layer->info.group;
  }
  return within(program->sizes.planned_footprint, 0, (int64_t)NNK_MOST_PRICE);
}

nnk_status nnk_program_validate(const nnk_program *program, nnk_diag *diag) {
  const nnk_sizes *sizes = &program->sizes;
  if (nnk_target_verify(&program->target, NULL) != NNK_OK ||
      !within(sizes->ring_buffers, 0, MOST_BYTES) || !within(sizes->residents, 0, MOST_BYTES) ||
      !within(sizes->spilled, 0, MOST_BYTES))
    return nnk_fail(diag, NNK_BAD_PROGRAM, "damaged program: its target or sizes are impossible");
  if (sizes->planned && !plan_valid(program))
    return nnk_fail(diag, NNK_BAD_PROGRAM, "damaged program: its plan has impossible figures");
  for (int64_t g = 0; g < program->groups.count; g++) NNK_TRY(validate_group(program, g, diag));
  return NNK_OK;
}
