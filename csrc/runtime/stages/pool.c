// Sliding-window pooling. The engine sees one piece of the window at a time.
#include "runtime/stage.h"

static bool valid(const nnk_group *group, const nnk_stage *stage) {
  return stage->operand_count == 1 && stage->operands[0].channels == stage->out.channels &&
         nnk_pool_valid(&stage->parameters->pool, nnk_format_of(group, &stage->operands[0]),
                        nnk_format_of(group, &stage->out));
}

static nnk_span reads(const nnk_stage *stage, int operand, int axis, nnk_span out, int64_t extent) {
  (void)operand, (void)extent;
  return axis == NNK_C ? out : nnk_window_reads(&stage->parameters->pool.window, axis, out);
}

static double work(const nnk_group *group, const nnk_stage *stage) {
  (void)group;
  const int64_t *kernel = stage->parameters->pool.window.kernel;
  return (double)(kernel[0] * kernel[1]);
}

static void demand(const nnk_group *group, const nnk_stage *stage, nnk_demand *asked) {
  (void)group;
  const nnk_pool *pool = &stage->parameters->pool;
  asked->pool_height = nnk_min(pool->piece[0], pool->window.kernel[0]);
  asked->pool_width = nnk_min(pool->piece[1], pool->window.kernel[1]);
  asked->pool_area = asked->pool_height * asked->pool_width;
  asked->pool_stride = nnk_max(pool->window.stride[0], pool->window.stride[1]);
}

static void plan(const nnk_program *program, const nnk_group *group, const nnk_stage *stage) {
  (void)program, (void)group;
  stage->plan->workspace_bytes = (int64_t)nnk_pool_workspace_bytes();
}

static nnk_status run(const nnk_command *command, nnk_diag *diag) {
  (void)diag;
  nnk_pool_run(&command->stage->parameters->pool, command->program->isa, &command->in[0],
               &command->out, command->workspace);
  return NNK_OK;
}

const nnk_stage_kind nnk_stage_pool = {.name = "pool",
                                       .engine = NNK_ENGINE_POOL,
                                       .valid = valid,
                                       .reads = reads,
                                       .work = work,
                                       .demand = demand,
                                       .plan = plan,
                                       .run = run};
