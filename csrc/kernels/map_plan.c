// Preparing an expression: merging its steps, giving them slots, and finding its chain.
#include "kernels/map_plan.h"

bool nnk_map_takes(nnk_dtype dtype) {
  return nnk_is_activation(dtype) || dtype == NNK_I8 || dtype == NNK_U16 || dtype == NNK_BOOL ||
         dtype == NNK_F16 || dtype == NNK_BF16;
}

size_t nnk_map_plan_bytes(void) { return sizeof(nnk_map_plan); }

// The expression being rewritten, indexed by value. A step that has no uses is dead.
typedef struct dataflow {
  nnk_expr_step steps[NNK_MAP_VALUES];
  int uses[NNK_MAP_VALUES];
  int result;
} dataflow;

static int arity(const nnk_expr_step *step) {
  if (step->op < NNK_EXPR_OP_COUNT) return nnk_expr_op_operands((nnk_expr_op)step->op);
  if (step->op == NNK_X_COPY || step->op == NNK_X_SILU) return 1;
  return step->op == NNK_X_MUL_ADD || step->op == NNK_X_MUL_SUB ? 3 : 2;
}

// Makes the result an instruction's, so that there is one to write it out.
static void start_dataflow(dataflow *d, const nnk_expr *expr) {
  memcpy(&d->steps[NNK_EXPR_MAX_OPERANDS], expr->steps,
         (size_t)expr->step_count * sizeof *expr->steps);
  int end = NNK_EXPR_MAX_OPERANDS + expr->step_count;
  d->result = expr->step_count ? end - 1 : 0;
  if (d->steps[d->result].op == NNK_X_CONST) {  // as the operands' entries also say
    d->steps[end] = (nnk_expr_step){NNK_X_COPY, {(uint8_t)d->result}};
    d->result = end;
  }
  d->uses[d->result] = 1;
  for (int value = d->result; value >= 0; value--)
    for (int arg = 0; d->uses[value] && arg < arity(&d->steps[value]); arg++)
      d->uses[d->steps[value].args[arg]]++;
}

static bool add_link(nnk_map_plan *plan, const dataflow *d, const nnk_expr_step *step, int value) {
  nnk_link link = {step->op, (uint8_t)value, step->k0, step->k1, {NNK_F32}};
  if (plan->chain.count == NNK_MOST_LINKS) return false;
  if (value < NNK_EXPR_MAX_OPERANDS) {
    link.format = plan->operands[value];
  } else if (step->op == NNK_X_COPY || arity(step) == 2) {
    if (d->steps[value].op != NNK_X_CONST) return false;
    link.k0 = d->steps[value].k0;
  }
  plan->chain.links[plan->chain.count++] = link;
  return nnk_is_activation(link.format.dtype);
}

static bool can_link(int op) {
  return op == NNK_X_ADD || op == NNK_X_MUL || op == NNK_X_SUB || op == NNK_X_PRELU ||
         op == NNK_X_CLAMP || op == NNK_X_HARD_SWISH || op == NNK_X_EXP || nnk_is_exact_curve(op);
}

// Until a map is relaxed, its chain may have exact curves where none can be run.
bool nnk_map_has_chain(const nnk_map_plan *plan) {
  const nnk_link *links = plan->chain.links;
  int count = plan->chain.count;
  for (int i = 1; i < count; i++) {
    int last = links[count - 1].op;
    bool ends = i == count - 1 || (i == count - 2 && (last == NNK_X_ADD || last == NNK_X_MUL));
    if (links[i].op == NNK_X_EXP) return false;
    if (nnk_is_exact_curve(links[i].op) && !(ends && plan->out.dtype == NNK_U8)) return false;
  }
  return count > 0 && !plan->streaming;
}

static bool find_chain(nnk_map_plan *plan, const dataflow *d) {
  int last = -1;
  for (int value = NNK_EXPR_MAX_OPERANDS; value <= d->result; value++) {
    const nnk_expr_step *step = &d->steps[value];
    if (!d->uses[value] || step->op == NNK_X_CONST) continue;
    if (last < 0 && !add_link(plan, d, &(nnk_expr_step){NNK_X_COPY}, last = step->args[0]))
      return false;
    bool commutes = step->op == NNK_X_ADD || step->op == NNK_X_MUL;
    int side = commutes && step->args[0] != last;
    if (step->args[side] != last || !can_link(step->op) ||
        !add_link(plan, d, step, arity(step) == 1 ? value : step->args[1 - side]))
      return false;
    last = value;
  }
  return nnk_is_activation(plan->out.dtype);
}

// If argument `arg` is an `op` that nothing else reads, `step` becomes `merged` and absorbs it.
static bool absorb(dataflow *d, nnk_expr_step *step, int arg, int op, int merged) {
  int value = step->args[arg];
  const nnk_expr_step *inner = &d->steps[value];
  if (inner->op != op || d->uses[value] != 1) return false;
  d->uses[value] = 0;
  *step = (nnk_expr_step){
      (uint8_t)merged, {inner->args[0], inner->args[1], step->args[1 - arg]}, step->k0, step->k1};
  return true;
}

static bool absorb_own_gate(dataflow *d, nnk_expr_step *step, int arg) {
  int x = step->args[1 - arg];
  if (d->steps[step->args[arg]].args[0] != x || !absorb(d, step, arg, NNK_X_SIGMOID, NNK_X_SILU))
    return false;
  d->uses[x]--;
  return true;
}

static void merge_pair(dataflow *d, nnk_expr_step *step) {
  if (step->op == NNK_X_ADD && !absorb(d, step, 0, NNK_X_MUL, NNK_X_MUL_ADD))
    absorb(d, step, 1, NNK_X_MUL, NNK_X_MUL_ADD);
  else if (step->op == NNK_X_SUB)
    absorb(d, step, 0, NNK_X_MUL, NNK_X_MUL_SUB);
  else if (step->op == NNK_X_CLAMP)
    absorb(d, step, 0, NNK_X_ADD, NNK_X_ADD_CLAMP);
  else if (step->op == NNK_X_ROUND_F16 && !absorb(d, step, 0, NNK_X_ADD, NNK_X_ADD_F16))
    absorb(d, step, 0, NNK_X_MUL, NNK_X_MUL_F16);
}

static void assign_slots(nnk_map_plan *plan, dataflow *d) {
  uint8_t slot_of[NNK_MAP_VALUES] = {0}, free_slots[NNK_MAP_VALUES];
  int free_count = 0;
  for (int value = 0; value < plan->operand_count; value++)
    slot_of[value] = (uint8_t)plan->slot_count++;
  for (int value = NNK_EXPR_MAX_OPERANDS; value < d->result; value++) {
    if (!d->uses[value] || d->steps[value].op != NNK_X_CONST) continue;
    plan->constants[plan->constant_count++] = d->steps[value].k0;
    slot_of[value] = (uint8_t)plan->slot_count++;
  }
  for (int value = NNK_EXPR_MAX_OPERANDS; value <= d->result; value++) {
    nnk_expr_step step = d->steps[value];
    if (!d->uses[value] || step.op == NNK_X_CONST) continue;
    for (int arg = 0; arg < 3; arg++) {
      if (arg >= arity(&step)) {
        step.args[arg] = step.args[0];
        continue;
      }
      int read = step.args[arg];
      step.args[arg] = slot_of[read];
      if (--d->uses[read] == 0 && d->steps[read].op != NNK_X_CONST)
        free_slots[free_count++] = slot_of[read];
    }
    slot_of[value] = free_count ? free_slots[--free_count] : (uint8_t)plan->slot_count++;
    plan->instructions[plan->instruction_count++] = (nnk_map_instruction){step, slot_of[value]};
  }
}

void nnk_map_prepare(nnk_map_plan *plan, const nnk_expr *expr, const nnk_format *operands,
                     nnk_format out, nnk_isa isa) {
  *plan = (nnk_map_plan){nnk_rows_for(isa), .out = out, .operand_count = expr->operand_count};
  for (int i = 0; i < expr->operand_count; i++) plan->operands[i] = operands[i];
  dataflow d = {0};
  start_dataflow(&d, expr);
  for (int value = NNK_EXPR_MAX_OPERANDS; value <= d.result; value++) {
    nnk_expr_step *step = &d.steps[value];
    if (d.uses[value] && step->op == NNK_X_MUL && !absorb_own_gate(&d, step, 0))
      absorb_own_gate(&d, step, 1);
  }
  if (!find_chain(plan, &d)) plan->chain.count = 0;
  for (int value = NNK_EXPR_MAX_OPERANDS; value <= d.result; value++)
    if (d.uses[value]) merge_pair(&d, &d.steps[value]);
  assign_slots(plan, &d);
}

void nnk_map_relax(nnk_map_plan *plan) {
  static const uint8_t quick[NNK_STEP_OP_COUNT] = {[NNK_X_EXP] = NNK_X_QUICK_EXP,
                                                   [NNK_X_SIGMOID] = NNK_X_QUICK_SIGMOID,
                                                   [NNK_X_SILU] = NNK_X_QUICK_SILU,
                                                   [NNK_X_GELU] = NNK_X_QUICK_GELU};
  for (int i = 0; i < plan->instruction_count; i++) {
    uint8_t *op = &plan->instructions[i].step.op;
    *op = quick[*op] ? quick[*op] : *op;
  }
  for (nnk_link *link = plan->chain.links; link < plan->chain.links + plan->chain.count; link++)
    link->op = quick[link->op] ? quick[link->op] : link->op;
}

void nnk_map_stream(nnk_map_plan *plan) { plan->streaming = true; }

static bool suits_epilogue(const nnk_tile *tile) {
  return tile->format.dtype == NNK_F32 || (tile->format.dtype == NNK_U8 && tile->channel_stride);
}

bool nnk_map_as_epilogue(const nnk_map_plan *plan, int source, const nnk_tile *operands,
                         const nnk_tile *out, nnk_epilogue *epilogue) {
  if (!nnk_map_has_chain(plan) || plan->chain.count < 2 || !suits_epilogue(out)) return false;
  epilogue->chain = plan->chain;
  epilogue->chain.out.format = plan->out;
  epilogue->out = *out;
  nnk_link *links = epilogue->chain.links;
  if (links[1].source == source && (links[1].op == NNK_X_ADD || links[1].op == NNK_X_MUL)) {
    links[0].op = links[1].op;
    links[1] = links[0];
    links[0].source = (uint8_t)source;
  }
  for (int i = 1; i < plan->chain.count; i++) {
    nnk_tile *tile = &epilogue->tiles[i];
    *tile = links[i].source < NNK_EXPR_MAX_OPERANDS
                ? operands[links[i].source]
                : (nnk_tile){(unsigned char *)&links[i].k0, out->box,
                             .slots = nnk_length(out->box.y), .format = {NNK_F32}};
    bool stands_alone = nnk_is_exact_curve(links[i].op) || links[i].op == NNK_X_QUICK_EXP;
    if (links[i].source == source || stands_alone || !suits_epilogue(tile)) return false;
  }
  return links[0].source == source;
}
