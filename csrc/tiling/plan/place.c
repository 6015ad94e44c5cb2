// Placement: an NPU's engines, or its host.
#include "sim/tuning.h"
#include "tiling/plan/tiler.h"

// With less than this there is no room for a command at all, and the host would be doing
// everything.
enum { LEAST_SCRATCHPAD = 256 };

static nnk_status to_host(nnk_tiler *tiler, nnk_lowered_op *op, const char *rule,
                          const char *reason, nnk_diag *diag) {
  op->on_host = op->out.storage->on_host = true;
  for (int i = 0; i < op->operand_count; i++) op->operands[i].storage->on_host = true;
  op->layer->main = op;
  op->layer->rule = rule;
  op->layer->reason = nnk_arena_printf(tiler->lowered.arena, "%s", reason ? reason : "");
  return reason && op->layer->reason ? NNK_OK : nnk_out_of_memory(diag);
}

static nnk_status place(nnk_tiler *tiler, nnk_lowered_op *op, nnk_diag *diag) {
  const nnk_target *target = tiler->lowered.target;
  nnk_arena *arena = tiler->lowered.arena;
  if (op->kind == &nnk_stage_host) {
    const nnk_node *node = op->layer->node;
    return to_host(tiler, op, "no-engine",
                   nnk_arena_printf(arena, "No engine has the primitive '%s' on %s.",
                                    node->op->name, nnk_dtype_name(node->inputs[0]->dtype)),
                   diag);
  }
  bool valid = false;
  NNK_TRY(nnk_try_group(tiler, op->position, op->position + 1, &valid, diag));
  const nnk_group *group = &tiler->candidate.group;
  for (const nnk_stage *stage = group->stages; stage < group->stages + group->stage_count;
       stage++) {
    nnk_demand demand = {0};
    if (stage->kind->demand) stage->kind->demand(group, stage, &demand);
    const nnk_rule *rule = nnk_broken_rule(target, &demand);
    if (rule)
      return to_host(tiler, op, rule->name, nnk_rule_sentence(rule, target, &demand).text, diag);
  }
  long long least = (long long)(nnk_least_footprint(&tiler->profiler) * NNK_FOOTPRINT_MARGIN);
  long long bytes = target->has.scratchpad_bytes;
  if (least <= bytes) return NNK_OK;
  if (bytes < LEAST_SCRATCHPAD)
    return nnk_fail_at(diag, op->layer->node, NNK_UNSUPPORTED,
                       "its smallest tile needs %lld bytes, but the scratchpad of target '%s' has "
                       "%lld; raise scratchpad_bytes",
                       least, target->name, bytes);
  return to_host(
      tiler, op, "scratchpad",
      nnk_arena_printf(arena,
                       "A tile must fit the %lld-byte scratchpad. Here the smallest takes %lld.",
                       bytes, least),
      diag);
}

nnk_status nnk_place_ops(nnk_tiler *tiler, nnk_diag *diag) {
  for (int64_t i = 0; i < tiler->lowered.ops.count && tiler->lowered.target->has.is_npu; i++)
    NNK_TRY(place(tiler, tiler->lowered.ops.items[i], diag));
  return NNK_OK;
}
