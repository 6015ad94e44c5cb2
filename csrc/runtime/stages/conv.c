// Convolution and matrix multiply. Operands: the image; the weights, as one row; a bias, if there
// is one; and a scale for each channel, if the sums are integers that get requantized.
#include <stdlib.h>

#include "runtime/epilogue.h"
#include "runtime/stages/bias_and_scale.h"

enum { IMAGE, WEIGHTS, REQUIRED_OPERANDS };

#define LARGEST_BIAS (INT64_C(1) << 62)

static nnk_optional_operands optional_operands(const nnk_group *group, const nnk_stage *stage) {
  bool integer_sums = nnk_format_of(group, &stage->operands[IMAGE]).dtype != NNK_F32;
  bool partial_sums = nnk_format_of(group, &stage->out).dtype == NNK_I64;
  return nnk_find_optional_operands(stage, REQUIRED_OPERANDS, integer_sums && !partial_sums);
}

// The constant that an operand is, or is loaded from unchanged; otherwise NULL.
static const nnk_operand *constant_behind(const nnk_group *group, const nnk_operand *operand) {
  const nnk_operand *source = operand;
  for (const nnk_stage *load = group->stages; load < group->stages + group->stage_count; load++)
    if (load->kind == &nnk_stage_copy && load->out.buffer == operand->buffer &&
        load->out.first_channel == operand->first_channel &&
        load->out.channels == operand->channels)
      source = &load->operands[0];
  const nnk_buffer *buffer = nnk_buffer_of(group, source), *own = nnk_buffer_of(group, operand);
  bool usable = buffer->memory == NNK_CONSTANT && buffer->shape[NNK_N] == 1 &&
                nnk_buffer_is_plain(buffer) &&
                nnk_same_format(nnk_buffer_format(buffer), nnk_buffer_format(own));
  return usable ? source : NULL;
}

static nnk_tile constant_tile(const nnk_program *program, const nnk_group *group,
                              const nnk_operand *operand) {
  const nnk_operand *source = constant_behind(group, operand);
  const nnk_buffer *buffer = nnk_buffer_of(group, source);
  nnk_span channels = {0, source->channels};
  nnk_box box = {{0, 1}, {0, buffer->shape[NNK_X]}, nnk_shift(channels, source->first_channel)};
  nnk_tile tile = nnk_buffer_tile(buffer, program->constants, 0, box);
  tile.box.c = channels;
  return tile;
}

static bool valid(const nnk_group *group, const nnk_stage *stage) {
  if (stage->operand_count < REQUIRED_OPERANDS) return false;
  const nnk_conv *conv = &stage->parameters->conv;
  const nnk_operand *in = stage->operands;
  nnk_format image = nnk_format_of(group, &in[IMAGE]);
  if (!nnk_conv_valid(conv, image, nnk_format_of(group, &in[WEIGHTS]),
                      nnk_format_of(group, &stage->out)))
    return false;
  int64_t outputs = nnk_saturating_mul(conv->groups, conv->group_outputs);
  int64_t depth =
      nnk_saturating_mul(conv->group_inputs, conv->window.kernel[0] * conv->window.kernel[1]);
  int64_t inputs = nnk_saturating_mul(conv->groups, conv->group_inputs);
  return stage->out.channels == outputs && in[IMAGE].channels == inputs &&
         nnk_has_extents(group, &in[WEIGHTS], 1, depth, outputs) &&
         nnk_optional_operands_valid(group, stage, optional_operands(group, stage),
                                     image.dtype != NNK_F32);
}

static nnk_span reads(const nnk_stage *stage, int operand, int axis, nnk_span out, int64_t extent) {
  const nnk_conv *conv = &stage->parameters->conv;
  if (operand != IMAGE) return axis == NNK_C ? out : (nnk_span){0, extent};
  if (axis != NNK_C) return nnk_window_reads(&conv->window, axis, out);
  return (nnk_span){nnk_floor_div(out.begin, conv->group_outputs) * conv->group_inputs,
                    nnk_ceil_div(out.end, conv->group_outputs) * conv->group_inputs};
}

static double work(const nnk_group *group, const nnk_stage *stage) {
  return (double)nnk_extent_of(group, &stage->operands[WEIGHTS], NNK_X);
}

static void demand(const nnk_group *group, const nnk_stage *stage, nnk_demand *asked) {
  const nnk_window *window = &stage->parameters->conv.window;
  nnk_span one = {0, 1};
  asked->kernel_height = nnk_length(nnk_window_reads(window, NNK_Y, one));
  asked->kernel_area =
      nnk_saturating_mul(asked->kernel_height, nnk_length(nnk_window_reads(window, NNK_X, one)));
  asked->stride = nnk_max(window->stride[0], window->stride[1]);
  asked->int16_activations = nnk_format_of(group, &stage->operands[IMAGE]).dtype == NNK_I16;
  asked->int16_weights = nnk_format_of(group, &stage->operands[WEIGHTS]).dtype == NNK_I16;
  asked->int16_both = asked->int16_activations && asked->int16_weights;
}

static int64_t largest_bias(const nnk_program *program, const nnk_group *group,
                            const nnk_operand *bias) {
  if (nnk_format_of(group, bias).dtype == NNK_F32) return 0;
  if (!constant_behind(group, bias)) return LARGEST_BIAS;
  nnk_tile tile = constant_tile(program, group, bias);
  int64_t largest = 0;
  for (int64_t c = 0; c < bias->channels; c++) {
    int64_t value = nnk_get_integer(tile.data, tile.format.dtype, c);
    largest = nnk_max(largest, llabs(nnk_clamp(value, -LARGEST_BIAS, LARGEST_BIAS)));
  }
  return largest;
}

static bool is_dense_constant(const nnk_group *group, const nnk_operand *operand,
                              const nnk_tile *tile) {
  const nnk_buffer *buffer = nnk_buffer_of(group, operand);
  return buffer->memory == NNK_CONSTANT && operand->channels == buffer->shape[NNK_C] &&
         tile->pixel_stride == operand->channels * tile->channel_stride;
}

// What a thread last packed, when the weights are an activation.
typedef struct {
  int64_t batch;
  nnk_span channels;
} packing;

static void plan(const nnk_program *program, const nnk_group *group, const nnk_stage *stage) {
  nnk_conv_plan *conv = &stage->plan->conv;
  int bias = optional_operands(group, stage).bias;
  *conv = (nnk_conv_plan){
      .conv = stage->parameters->conv,
      .in = nnk_format_of(group, &stage->operands[IMAGE]),
      .weights = nnk_format_of(group, &stage->operands[WEIGHTS]),
      .out = nnk_format_of(group, &stage->out),
      .rows = stage->largest[0],
      .columns = stage->largest[1],
      .largest_bias =
          bias == NNK_NO_OPERAND ? 0 : largest_bias(program, group, &stage->operands[bias]),
      .isa = program->isa,
  };
  for (int i = WEIGHTS; i < stage->operand_count; i++)
    conv->repacked |= !constant_behind(group, &stage->operands[i]);
  nnk_conv_choose(conv);
  stage->plan->workspace_bytes = conv->workspace_bytes;
  if (conv->repacked) {
    stage->plan->private_bytes = nnk_saturating_add(NNK_ALIGNMENT, conv->packed_bytes);
    return;
  }
  stage->plan->shared_bytes = conv->packed_bytes;
  stage->plan->weights = constant_tile(program, group, &stage->operands[WEIGHTS]);
  conv->symmetric = nnk_conv_is_symmetric(&stage->plan->weights, conv->isa);
  if (is_dense_constant(group, &stage->operands[WEIGHTS], &stage->plan->weights))
    stage->plan->packs_whole = &stage->operands[WEIGHTS];
}

static void pack(const nnk_group *group, const nnk_stage *stage, const nnk_tile *tiles,
                 void *packed) {
  nnk_optional_operands optional = optional_operands(group, stage);
  nnk_conv_pack(&stage->plan->conv, &tiles[WEIGHTS], nnk_optional_tile(tiles, optional.bias),
                nnk_optional_tile(tiles, optional.scale), packed);
}

static void prepare(const nnk_program *program, const nnk_group *group, const nnk_stage *stage,
                    unsigned char *shared) {
  nnk_tile tiles[NNK_MAX_OPERANDS];
  for (int i = WEIGHTS; i < stage->operand_count; i++) {
    const nnk_operand *operand = &stage->operands[i];
    tiles[i] = operand == stage->plan->packs_whole ? stage->plan->weights
                                                   : constant_tile(program, group, operand);
  }
  pack(group, stage, tiles, shared);
}

// A thread's `packing` is cleared before each run, so weights are never stale.
static const void *repack(const nnk_command *command) {
  packing *last = (void *)command->own;
  const nnk_buffer *weights = nnk_buffer_of(command->group, &command->stage->operands[WEIGHTS]);
  packing now = {weights->shape[NNK_N] > 1 ? command->batch : 0, command->box.c};
  if (last->batch != now.batch || last->channels.begin != now.channels.begin ||
      last->channels.end != now.channels.end)
    pack(command->group, command->stage, command->in, command->own + NNK_ALIGNMENT);
  *last = now;
  return command->own + NNK_ALIGNMENT;
}

static nnk_status run(const nnk_command *command, nnk_diag *diag) {
  const nnk_stage_plan *plan = command->stage->plan;
  const void *packed = plan->conv.repacked ? repack(command) : command->shared;
  const nnk_command *next = command->epilogue;
  nnk_epilogue epilogue;  // not zeroed
  if (next && nnk_command_as_epilogue(next, plan->epilogue_operand - 1, &epilogue) &&
      nnk_conv_run_into(&plan->conv, packed, &command->in[IMAGE], &epilogue, command->workspace))
    return NNK_OK;
  nnk_conv_run(&plan->conv, packed, &command->in[IMAGE], &command->out, command->workspace);
  return next ? next->stage->kind->run(next, diag) : NNK_OK;
}

const nnk_stage_kind nnk_stage_conv = {.name = "conv",
                                       .engine = NNK_ENGINE_CONV,
                                       .valid = valid,
                                       .reads = reads,
                                       .work = work,
                                       .demand = demand,
                                       .plan = plan,
                                       .prepare = prepare,
                                       .run = run};
