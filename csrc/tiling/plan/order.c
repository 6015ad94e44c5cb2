// The order of lowered ops. Groups are runs of this order, so it decides what can run together.
//
// It is depth first from the outputs, the longest chain first, so a side branch comes just before
// the layer that needs it. A store or an accumulation comes as soon as its operand is there.
#include "tiling/lowered.h"

typedef struct {
  int64_t depth;  // the longest chain that leads here; a barrier counts far more than a stage
  bool needed, placed;
  nnk_lowered_op *follower,
      *next_follower;  // sinks to place straight after this lowered op's storage
} entry;

typedef struct {
  nnk_lowered *lowered;
  entry *entries;  // by the lowered ops' positions as lowered
  NNK_LIST(nnk_lowered_op *) stack;
  nnk_lowered_op **order;
  int64_t count;
} orderer;

#define FOR_WRITERS(writer, storage) \
  for (nnk_lowered_op *writer = (storage)->writers; writer; writer = writer->next_writer)

static bool needs_whole(const nnk_access *operand, const nnk_lowered_op *writer) {
  return !operand->aligned || writer->kind == &nnk_stage_accumulate;
}

static void measure(orderer *o) {
  nnk_lowered_op **ops = o->lowered->ops.items;
  int64_t count = o->lowered->ops.count;
  for (int64_t i = 0; i < count; i++) ops[i]->position = i;
  for (int64_t i = 0; i < count; i++) {
    for (int k = 0; k < ops[i]->operand_count; k++) {
      const nnk_access *in = &ops[i]->operands[k];
      FOR_WRITERS(writer, in->storage) {
        int64_t depth = o->entries[writer->position].depth + (needs_whole(in, writer) ? count : 1);
        o->entries[i].depth = nnk_max(o->entries[i].depth, depth);
      }
    }
  }
  for (int64_t i = count - 1; i >= 0; i--) {
    nnk_lowered_op *op = ops[i];
    if (op->out.storage->memory == NNK_OUTPUT) o->entries[i].needed = true;
    if (!o->entries[i].needed) continue;
    for (int k = 0; k < op->operand_count; k++)
      FOR_WRITERS(writer, op->operands[k].storage) o->entries[writer->position].needed = true;
    bool sink = op->kind == &nnk_stage_accumulate ||
                (op->kind->engine == NNK_ENGINE_DMA && !op->out.aligned);
    if (!sink || !op->operands[0].aligned || !op->operands[0].storage->writers) continue;
    entry *first = &o->entries[op->operands[0].storage->writers->position];
    o->entries[i].next_follower = first->follower;
    first->follower = op;
  }
}

static nnk_lowered_op *deepest_unplaced_source(const orderer *o, const nnk_lowered_op *op) {
  nnk_lowered_op *deepest = NULL;
  for (int i = 0; i < op->operand_count; i++) {
    FOR_WRITERS(writer, op->operands[i].storage) {
      const entry *candidate = &o->entries[writer->position];
      if (!candidate->placed &&
          (!deepest || candidate->depth > o->entries[deepest->position].depth))
        deepest = writer;
    }
  }
  return deepest;
}

static void place(orderer *o, nnk_lowered_op *op) {
  if (o->entries[op->position].placed) return;
  o->entries[op->position].placed = true;
  o->order[o->count++] = op;
}

static bool place_with_sources(orderer *o, nnk_lowered_op *root) {
  if (!NNK_PUSH(o->lowered->arena, &o->stack, root)) return false;
  while (o->stack.count) {
    nnk_lowered_op *top = o->stack.items[o->stack.count - 1],
                   *source = deepest_unplaced_source(o, top);
    if (source) {
      if (!NNK_PUSH(o->lowered->arena, &o->stack, source)) return false;
      continue;
    }
    o->stack.count--;
    place(o, top);
    nnk_lowered_op *follower = o->entries[top->out.storage->writers->position].follower;
    if (follower && deepest_unplaced_source(o, follower)) continue;
    for (; follower; follower = o->entries[follower->position].next_follower) place(o, follower);
  }
  return true;
}

// Records each storage's lifetime, and where each lowered op's group may start.
static void note_positions(nnk_lowered *lowered) {
  for (int64_t i = 0; i < lowered->storages.count; i++) {
    lowered->storages.items[i]->first_write = INT64_MAX;
    lowered->storages.items[i]->last_read = -1;
  }
  int64_t batch = 0;
  for (int64_t i = 0; i < lowered->ops.count; i++) {
    nnk_lowered_op *op = lowered->ops.items[i];
    op->position = i;
    op->out.storage->first_write = nnk_min(op->out.storage->first_write, i);
    bool alone =
        op->kind == &nnk_stage_host || (i && lowered->ops.items[i - 1]->kind == &nnk_stage_host);
    op->earliest = alone || op->out.shape[NNK_N] != batch ? i : 0;
    batch = op->out.shape[NNK_N];
    for (int k = 0; k < op->operand_count; k++) {
      const nnk_access *in = &op->operands[k];
      in->storage->last_read = i;
      FOR_WRITERS(writer, in->storage) {
        if (needs_whole(in, writer)) op->earliest = nnk_max(op->earliest, writer->position + 1);
      }
    }
  }
}

nnk_status nnk_order_ops(nnk_lowered *lowered, nnk_diag *diag) {
  int64_t count = lowered->ops.count;
  orderer o = {.lowered = lowered,
               .entries = NNK_NEW(lowered->arena, entry, count),
               .order = NNK_NEW(lowered->arena, nnk_lowered_op *, count)};
  if (!o.entries || !o.order) return nnk_out_of_memory(diag);
  measure(&o);
  for (int64_t i = 0; i < count; i++) {
    nnk_lowered_op *op = lowered->ops.items[i];
    if (op->out.storage->memory == NNK_OUTPUT && !place_with_sources(&o, op))
      return nnk_out_of_memory(diag);
  }
  for (int64_t i = 0; i < count; i++) lowered->ops.items[i]->position = -1;
  lowered->ops.items = o.order;
  lowered->ops.count = lowered->ops.capacity = o.count;
  note_positions(lowered);
  return NNK_OK;
}
