// Reductions. One over channels is a stage like any other. One over rows and columns takes three:
// `accumulate` adds each tile's own pixels to sums on chip, `flush` stores a job's sums as one
// column of a small tensor, and in a later group `finish` or `requantize` combines the columns.
#include <string.h>

#include "runtime/stages/bias_and_scale.h"

static bool holds_values(const nnk_group *group, const nnk_stage *stage) {
  const nnk_reduce *reduce = &stage->parameters->reduce;
  return stage->operand_count == 1 && nnk_reduce_valid(reduce) &&
         nnk_format_of(group, &stage->operands[0]).dtype == (nnk_dtype)reduce->dtype;
}

static bool holds_sums(const nnk_group *group, const nnk_reduce *reduce, const nnk_operand *sums) {
  return nnk_format_of(group, sums).dtype == (reduce->dtype == NNK_F32 ? NNK_F64 : NNK_I64) &&
         nnk_extent_of(group, sums, NNK_Y) == (reduce->kind == NNK_REDUCE_VARIANCE ? 2 : 1);
}

static void plan(const nnk_program *program, const nnk_group *group, const nnk_stage *stage) {
  (void)program, (void)group;
  stage->plan->workspace_bytes = (int64_t)nnk_reduce_workspace_bytes();
}

// ---- Over channels

static bool channels_valid(const nnk_group *group, const nnk_stage *stage) {
  const nnk_operand *in = &stage->operands[0];
  return holds_values(group, stage) && nnk_same_extent(group, in, &stage->out, NNK_Y) &&
         nnk_same_extent(group, in, &stage->out, NNK_X) && stage->out.channels == 1 &&
         nnk_is_activation(nnk_format_of(group, in).dtype) &&
         nnk_is_activation(nnk_format_of(group, &stage->out).dtype);
}

static nnk_span channels_reads(const nnk_stage *stage, int operand, int axis, nnk_span out,
                               int64_t extent) {
  (void)stage, (void)operand;
  return axis == NNK_C ? (nnk_span){0, extent} : out;
}

static double channels_work(const nnk_group *group, const nnk_stage *stage) {
  (void)group;
  return (double)stage->operands[0].channels;
}

static nnk_status channels_run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  nnk_reduce_channels(&command->stage->parameters->reduce, command->program->isa, &command->in[0],
                      &command->out, command->workspace);
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_reduce_channels = {.name = "reduce-channels",
                                                  .engine = NNK_ENGINE_ELEMENTWISE,
                                                  .valid = channels_valid,
                                                  .reads = channels_reads,
                                                  .work = channels_work,
                                                  .plan = plan,
                                                  .run = channels_run};

// ---- Over rows and columns

static bool accumulate_valid(const nnk_group *group, const nnk_stage *stage) {
  const nnk_buffer *sums = nnk_buffer_of(group, &stage->out);
  return holds_values(group, stage) && holds_sums(group, &stage->parameters->reduce, &stage->out) &&
         sums->memory == NNK_RING_BUFFER && sums->shape[NNK_X] == 1 &&
         stage->out.channels == stage->operands[0].channels;
}

static void accumulate_demand(const nnk_group *group, const nnk_stage *stage, nnk_demand *asked) {
  const int64_t *piece = stage->parameters->reduce.piece;
  asked->pool_height = nnk_min(piece[0], nnk_extent_of(group, &stage->operands[0], NNK_Y));
  asked->pool_width = nnk_min(piece[1], nnk_extent_of(group, &stage->operands[0], NNK_X));
  asked->pool_area = nnk_saturating_mul(asked->pool_height, asked->pool_width);
}

// A job that owns no pixels still opens, with an empty box, so that its sums are defined.
static nnk_status accumulate_run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  const nnk_reduce *reduce = &command->stage->parameters->reduce;
  if (command->opens_job) nnk_reduce_begin(reduce, &command->out);
  if (!nnk_box_is_empty(&command->box))
    nnk_reduce_accumulate(reduce, command->program->isa, &command->in[0], &command->out,
                          command->workspace);
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_accumulate = {.name = "accumulate",
                                             .engine = NNK_ENGINE_POOL,
                                             .over_operand = true,
                                             .valid = accumulate_valid,
                                             .demand = accumulate_demand,
                                             .plan = plan,
                                             .run = accumulate_run};

static bool flush_valid(const nnk_group *group, const nnk_stage *stage) {
  if (stage->operand_count != 1) return false;
  const nnk_buffer *from = nnk_buffer_of(group, &stage->operands[0]);
  const nnk_buffer *to = nnk_buffer_of(group, &stage->out);
  return from->memory == NNK_RING_BUFFER && to->memory != NNK_RING_BUFFER &&
         from->dtype == to->dtype && to->shape[NNK_X] == group->tiling.jobs &&
         nnk_has_extents(group, &stage->operands[0], to->shape[NNK_Y], 1, stage->out.channels);
}

static nnk_status flush_run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  nnk_box box = command->box;
  for (int64_t y = box.y.begin; y < box.y.end; y++)
    memcpy(nnk_tile_at(&command->out, y, box.x.begin, box.c.begin),
           nnk_tile_at(&command->in[0], y, 0, box.c.begin),
           (size_t)(nnk_length(box.c) * command->out.channel_stride));
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_flush = {.name = "flush",
                                        .engine = NNK_ENGINE_DMA,
                                        .ends_job = true,
                                        .valid = flush_valid,
                                        .run = flush_run};

static bool combines_sums(const nnk_group *group, const nnk_stage *stage) {
  const nnk_reduce *reduce = &stage->parameters->reduce;
  return stage->operand_count >= 1 && nnk_reduce_valid(reduce) &&
         holds_sums(group, reduce, &stage->operands[0]) &&
         nnk_has_extents(group, &stage->out, 1, 1, stage->operands[0].channels) &&
         nnk_is_activation(nnk_format_of(group, &stage->out).dtype);
}

static bool finish_valid(const nnk_group *group, const nnk_stage *stage) {
  return stage->operand_count == 1 && combines_sums(group, stage);
}

static nnk_span finish_reads(const nnk_stage *stage, int operand, int axis, nnk_span out,
                             int64_t extent) {
  (void)stage, (void)operand;
  return axis == NNK_C ? out : (nnk_span){0, extent};
}

static double finish_work(const nnk_group *group, const nnk_stage *stage) {
  return 1 + (double)nnk_extent_of(group, &stage->operands[0], NNK_X);
}

static nnk_status finish_run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  nnk_reduce_finish(&command->stage->parameters->reduce, &command->in[0], &command->out);
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_finish = {.name = "finish",
                                         .engine = NNK_ENGINE_POOL,
                                         .valid = finish_valid,
                                         .reads = finish_reads,
                                         .work = finish_work,
                                         .run = finish_run};

// Operands: the sums; a bias, if there is one; and for integers a scale for each channel.
static nnk_optional_operands requantize_operands(const nnk_stage *stage) {
  bool integer_sums = stage->parameters->reduce.dtype != NNK_F32;
  return nnk_find_optional_operands(stage, 1, integer_sums);
}

static bool requantize_valid(const nnk_group *group, const nnk_stage *stage) {
  const nnk_reduce *reduce = &stage->parameters->reduce;
  bool integer_sums = reduce->dtype != NNK_F32;
  if (!combines_sums(group, stage) || reduce->kind != NNK_REDUCE_SUM) return false;
  if (!integer_sums && nnk_format_of(group, &stage->out).dtype != NNK_F32) return false;
  return nnk_optional_operands_valid(group, stage, requantize_operands(stage), integer_sums);
}

static nnk_status requantize_run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  nnk_optional_operands optional = requantize_operands(command->stage);
  nnk_reduce_requantize(&command->stage->parameters->reduce, &command->in[0],
                        nnk_optional_tile(command->in, optional.bias),
                        nnk_optional_tile(command->in, optional.scale), &command->out);
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_requantize = {.name = "requantize",
                                             .engine = NNK_ENGINE_ELEMENTWISE,
                                             .valid = requantize_valid,
                                             .reads = finish_reads,
                                             .work = finish_work,
                                             .run = requantize_run};
