#include "kernels/tape.h"

#include "kernels/map_plan.h"

typedef struct conv_call {
  const nnk_conv_plan *plan;
  const void *packed;
  nnk_tile in, out;
} conv_call;

typedef enum call_kind { STEP, FILL, MOVE, DECODE, ENCODE, CONV } call_kind;

typedef struct nnk_taped_call {
  call_kind kind;
  nnk_format format;  // of the side that is not reals
  void *to;
  int64_t count;  // of elements; of bytes, in a move
  union {
    const void *from;
    const conv_call *conv;
    struct {
      nnk_expr_step step;
      nnk_reals arguments[3];
    };
  };
} call;

static void add(nnk_tape *tape, call next) {
  tape->out_of_memory |= !NNK_PUSH(tape->arena, &tape->calls, next);
}

static void *only_pixel(const nnk_tile *tile) {
  return nnk_tile_at(tile, tile->box.y.begin, tile->box.x.begin, tile->box.c.begin);
}

void nnk_tape_conv(nnk_tape *tape, const nnk_conv_plan *plan, const void *packed,
                   const nnk_tile *in, const nnk_tile *out) {
  conv_call arguments = {plan, packed, *in, *out};
  const conv_call *kept = nnk_arena_copy(tape->arena, &arguments, sizeof arguments);
  tape->out_of_memory |= !kept;
  add(tape, (call){CONV, .conv = kept});
}

void nnk_tape_copy(nnk_tape *tape, const nnk_tile *in, const nnk_tile *out) {
  call next = {MOVE, in->format, only_pixel(out), nnk_length(out->box.c), .from = only_pixel(in)};
  if (in->format.dtype == out->format.dtype) {
    next.count *= out->channel_stride;
  } else if (out->format.dtype == NNK_F32) {
    next.kind = DECODE;
  } else {
    next.kind = ENCODE;
    next.format = out->format;
  }
  add(tape, next);
}

// One real, as a step takes it.
static nnk_reals repeated(nnk_tape *tape, float *slot, const void *value) {
  add(tape, (call){FILL, .to = slot, .count = 1, .from = value});
  return (nnk_reals){slot, 0};
}

// `channels` count from the box's first.
static nnk_reals load_operand(nnk_tape *tape, float *slot, const nnk_tile *in, nnk_span channels) {
  bool is_one = nnk_length(in->box.c) == 1;
  const void *from =
      (unsigned char *)only_pixel(in) + (is_one ? 0 : channels.begin * in->channel_stride);
  if (in->format.dtype != NNK_F32) {
    add(tape, (call){DECODE, in->format, slot, is_one ? 1 : nnk_length(channels), .from = from});
    from = slot;
  }
  return is_one ? repeated(tape, slot, from) : (nnk_reals){from, 1};
}

static void add_block(nnk_tape *tape, const nnk_map_plan *plan, const nnk_tile *operands,
                      const nnk_tile *out, nnk_span channels) {
  nnk_map_buffers *work = tape->workspace;
  nnk_reals values[NNK_MAP_VALUES];
  for (int slot = 0; slot < plan->slot_count; slot++) {
    int constant = slot - plan->operand_count;
    if (constant < 0)
      values[slot] = load_operand(tape, work->slots[slot], &operands[slot], channels);
    else if (constant < plan->constant_count)
      values[slot] = repeated(tape, work->slots[slot], &plan->constants[constant]);
    else
      values[slot] = (nnk_reals){work->slots[slot], 1};
  }
  void *to = (unsigned char *)only_pixel(out) + channels.begin * out->channel_stride;
  bool is_real = plan->out.dtype == NNK_F32;
  call next = {STEP, .count = nnk_length(channels)};
  for (int i = 0; i < plan->instruction_count; i++) {
    const nnk_map_instruction *instruction = &plan->instructions[i];
    next.to = is_real && i + 1 == plan->instruction_count ? to : work->slots[instruction->slot];
    next.step = instruction->step;
    for (int k = 0; k < 3; k++) {
      next.arguments[k] = values[instruction->step.args[k]];
      next.step.args[k] = (uint8_t)k;
    }
    add(tape, next);
  }
  if (!is_real) add(tape, (call){ENCODE, plan->out, to, next.count, .from = next.to});
}

bool nnk_tape_map(nnk_tape *tape, const nnk_map_plan *plan, const nnk_tile *operands,
                  const nnk_tile *out) {
  int64_t count = nnk_length(out->box.c);
  if (count > NNK_LONG_RUN) return false;
  for (int64_t c = 0; c < count; c += NNK_MAP_BLOCK)
    add_block(tape, plan, operands, out, (nnk_span){c, nnk_min(c + NNK_MAP_BLOCK, count)});
  return true;
}

void nnk_tape_play(const nnk_tape *tape, nnk_span calls) {
  const nnk_row_kernels *kernels = nnk_rows_for(tape->isa);
  for (int64_t i = calls.begin; i < calls.end; i++) {
    const call *it = &tape->calls.items[i];
    switch (it->kind) {
      case STEP:
        kernels->steps[it->step.op](it->to, it->arguments, &it->step, it->count);
        break;
      case FILL:
        kernels->spread(it->to, it->from, it->count, NNK_GROUP_VECTORS * (int64_t)kernels->lanes);
        break;
      case MOVE:
        kernels->move(it->to, 0, it->from, 0, 1, it->count);
        break;
      case DECODE:
        kernels->decode(it->to, it->from, &it->format, it->count);
        break;
      case ENCODE:
        kernels->encode(it->to, it->from, &it->format, it->count);
        break;
      case CONV:
        nnk_conv_run(it->conv->plan, it->conv->packed, &it->conv->in, &it->conv->out,
                     tape->workspace);
    }
  }
}
