// Resizing. Its tables are built at load, so the program holds only the parameters.
#include "runtime/stage.h"

static bool valid(const nnk_group *group, const nnk_stage *stage) {
  const nnk_resample *resample = &stage->parameters->resample;
  const nnk_resample_axis *axes = resample->axes;
  const nnk_operand *in = &stage->operands[0];
  return stage->operand_count == 1 && nnk_resample_valid(resample) &&
         nnk_has_extents(group, in, axes[0].in_size, axes[1].in_size, stage->out.channels) &&
         nnk_has_extents(group, &stage->out, axes[0].out_size, axes[1].out_size, in->channels) &&
         nnk_is_activation(nnk_format_of(group, in).dtype) &&
         nnk_is_activation(nnk_format_of(group, &stage->out).dtype);
}

// Far past any image, but safe to add to an index.
static int64_t bounded(double distance) {
  const double far = 0x1p40;
  if (distance < -far) return (int64_t)-far;
  return (int64_t)(distance > far ? far : distance);
}

static nnk_span reads(const nnk_stage *stage, int operand, int axis, nnk_span out, int64_t extent) {
  (void)operand;
  if (axis == NNK_C) return out;
  const nnk_resample *resample = &stage->parameters->resample;
  const nnk_resample_axis *along = &resample->axes[axis - NNK_Y];
  if (along->step * along->divisor < 0) return (nnk_span){0, extent};  // a flip
  int64_t first = nnk_clamp(out.begin, 0, along->out_size - 1);
  int64_t last = nnk_clamp(out.end - 1, first, along->out_size - 1);
  nnk_span span = nnk_resample_reads(resample, axis - NNK_Y, (nnk_span){first, last + 1});
  // Past the ends, go on at the same rate.
  double rate = (double)extent / (double)along->out_size;
  double before = (double)(out.begin - first) * rate, after = (double)(out.end - 1 - last) * rate;
  span.begin += bounded(before);
  span.end += bounded(after);
  return span;
}

static double work(const nnk_group *group, const nnk_stage *stage) {
  (void)group;
  const nnk_resample *resample = &stage->parameters->resample;
  return (double)(nnk_resample_taps(resample, 0) + nnk_resample_taps(resample, 1));
}

static void demand(const nnk_group *group, const nnk_stage *stage, nnk_demand *asked) {
  (void)group;
  const nnk_resample *resample = &stage->parameters->resample;
  asked->resample_taps = nnk_max(nnk_resample_taps(resample, 0), nnk_resample_taps(resample, 1));
}

static void plan(const nnk_program *program, const nnk_group *group, const nnk_stage *stage) {
  (void)program, (void)group;
  stage->plan->shared_bytes = nnk_resample_table_bytes(&stage->parameters->resample);
  stage->plan->workspace_bytes = nnk_resample_workspace_bytes(&stage->parameters->resample);
}

static void prepare(const nnk_program *program, const nnk_group *group, const nnk_stage *stage,
                    unsigned char *shared) {
  (void)program, (void)group;
  nnk_resample_prepare(&stage->parameters->resample, shared);
}

static nnk_status run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  nnk_resample_run(&command->stage->parameters->resample, command->shared, command->program->isa,
                   &command->in[0], &command->out, command->workspace);
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_resample = {.name = "resample",
                                           .engine = NNK_ENGINE_RESAMPLE,
                                           .valid = valid,
                                           .reads = reads,
                                           .work = work,
                                           .demand = demand,
                                           .plan = plan,
                                           .prepare = prepare,
                                           .run = run};
