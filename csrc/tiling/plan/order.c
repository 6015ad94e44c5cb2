// The order of drafts. Groups are runs of this order, so it decides what can run together.
//
// It is depth first from the outputs, the longest chain first, so a side branch comes just before
// the layer that needs it. A store or an accumulation comes as soon as its operand is there.
#include "tiling/lowered.h"

typedef struct {
  int64_t depth;  // the longest chain that leads here; a barrier counts far more than a stage
  bool needed, placed;
  nnk_draft *follower, *next_follower;  // sinks to place straight after this draft's plane
} entry;

typedef struct {
  nnk_lowered *lowered;
  entry *entries;  // by the drafts' positions as lowered
  NNK_LIST(nnk_draft *) stack;
  nnk_draft **order;
  int64_t count;
} orderer;

#define FOR_WRITERS(writer, plane) \
  for (nnk_draft *writer = (plane)->writers; writer; writer = writer->next_writer)

static bool needs_whole(const nnk_access *operand, const nnk_draft *writer) {
  return !operand->aligned || writer->kind == &nnk_stage_accumulate;
}

static void measure(orderer *o) {
  nnk_draft **drafts = o->lowered->drafts.items;
  int64_t count = o->lowered->drafts.count;
  for (int64_t i = 0; i < count; i++) drafts[i]->position = i;
  for (int64_t i = 0; i < count; i++) {
    for (int k = 0; k < drafts[i]->operand_count; k++) {
      const nnk_access *in = &drafts[i]->operands[k];
      FOR_WRITERS(writer, in->plane) {
        int64_t depth = o->entries[writer->position].depth + (needs_whole(in, writer) ? count : 1);
        o->entries[i].depth = nnk_max(o->entries[i].depth, depth);
      }
    }
  }
  for (int64_t i = count - 1; i >= 0; i--) {
    nnk_draft *draft = drafts[i];
    if (!(o->entries[i].needed |= draft->out.plane->memory == NNK_OUTPUT)) continue;
    for (int k = 0; k < draft->operand_count; k++)
      FOR_WRITERS(writer, draft->operands[k].plane) o->entries[writer->position].needed = true;
    bool sink = draft->kind == &nnk_stage_accumulate ||
                (draft->kind->engine == NNK_ENGINE_DMA && !draft->out.aligned);
    if (!sink || !draft->operands[0].aligned || !draft->operands[0].plane->writers) continue;
    entry *first = &o->entries[draft->operands[0].plane->writers->position];
    o->entries[i].next_follower = first->follower;
    first->follower = draft;
  }
}

static nnk_draft *deepest_unplaced_source(const orderer *o, const nnk_draft *draft) {
  nnk_draft *deepest = NULL;
  for (int i = 0; i < draft->operand_count; i++) {
    FOR_WRITERS(writer, draft->operands[i].plane) {
      const entry *candidate = &o->entries[writer->position];
      if (!candidate->placed &&
          (!deepest || candidate->depth > o->entries[deepest->position].depth))
        deepest = writer;
    }
  }
  return deepest;
}

static void place(orderer *o, nnk_draft *draft) {
  if (o->entries[draft->position].placed) return;
  o->entries[draft->position].placed = true;
  o->order[o->count++] = draft;
}

static bool place_with_sources(orderer *o, nnk_draft *root) {
  if (!NNK_PUSH(o->lowered->arena, &o->stack, root)) return false;
  while (o->stack.count) {
    nnk_draft *top = o->stack.items[o->stack.count - 1], *source = deepest_unplaced_source(o, top);
    if (source) {
      if (!NNK_PUSH(o->lowered->arena, &o->stack, source)) return false;
      continue;
    }
    o->stack.count--;
    place(o, top);
    nnk_draft *follower = o->entries[top->out.plane->writers->position].follower;
    if (follower && deepest_unplaced_source(o, follower)) continue;
    for (; follower; follower = o->entries[follower->position].next_follower) place(o, follower);
  }
  return true;
}

// Records each plane's lifetime, and where each draft's group may start.
static void note_positions(nnk_lowered *lowered) {
  for (int64_t i = 0; i < lowered->planes.count; i++) {
    lowered->planes.items[i]->first_write = INT64_MAX;
    lowered->planes.items[i]->last_read = -1;
  }
  int64_t batch = 0;
  for (int64_t i = 0; i < lowered->drafts.count; i++) {
    nnk_draft *draft = lowered->drafts.items[i];
    draft->position = i;
    draft->out.plane->first_write = nnk_min(draft->out.plane->first_write, i);
    bool alone = draft->kind == &nnk_stage_host ||
                 (i && lowered->drafts.items[i - 1]->kind == &nnk_stage_host);
    draft->earliest = alone || draft->out.shape[NNK_N] != batch ? i : 0;
    batch = draft->out.shape[NNK_N];
    for (int k = 0; k < draft->operand_count; k++) {
      const nnk_access *in = &draft->operands[k];
      in->plane->last_read = i;
      FOR_WRITERS(writer, in->plane) {
        if (needs_whole(in, writer))
          draft->earliest = nnk_max(draft->earliest, writer->position + 1);
      }
    }
  }
}

nnk_status nnk_order_drafts(nnk_lowered *lowered, nnk_diag *diag) {
  int64_t count = lowered->drafts.count;
  orderer o = {.lowered = lowered,
               .entries = NNK_NEW(lowered->arena, entry, count),
               .order = NNK_NEW(lowered->arena, nnk_draft *, count)};
  if (!o.entries || !o.order) return nnk_out_of_memory(diag);
  measure(&o);
  for (int64_t i = 0; i < count; i++) {
    nnk_draft *draft = lowered->drafts.items[i];
    if (draft->out.plane->memory == NNK_OUTPUT && !place_with_sources(&o, draft))
      return nnk_out_of_memory(diag);
  }
  for (int64_t i = 0; i < count; i++) lowered->drafts.items[i]->position = -1;
  lowered->drafts.items = o.order;
  lowered->drafts.count = lowered->drafts.capacity = o.count;
  note_positions(lowered);
  return NNK_OK;
}
