#include "tiling/plan/group.h"

#include <string.h>

struct nnk_load {
  const nnk_access *access;
  int ring;
};

static int add_buffer(nnk_candidate *c, nnk_storage *storage, nnk_format format,
                      const int64_t *shape) {
  nnk_buffer buffer = {.memory = storage ? storage->memory : NNK_RING_BUFFER,
                       .port = storage ? storage->port : 0,
                       .dtype = format.dtype,
                       .zero_point = format.zero_point,
                       .scale = format.scale};
  memcpy(buffer.shape, shape, sizeof buffer.shape);
  c->failed |= !NNK_PUSH(c->lowered->arena, &c->buffers, buffer) ||
               !NNK_PUSH(c->lowered->arena, &c->storages, storage);
  return (int)c->buffers.count - 1;
}

static int add_view(nnk_candidate *c, nnk_storage *storage, const int64_t *shape,
                    const nnk_view *view) {
  int index = add_buffer(c, storage, storage->format, shape);
  if (c->failed) return 0;
  nnk_buffer *buffer = &c->buffers.items[index];
  buffer->offset = view->offset * nnk_element_bytes(buffer);
  buffer->factor_count = view->count;
  memcpy(buffer->factors, view->factors, (size_t)view->count * sizeof *view->factors);
  return index;
}

static void add_stage(nnk_candidate *c, nnk_lowered_op *op, const nnk_stage *stage) {
  c->failed |=
      !NNK_PUSH(c->lowered->arena, &c->stages, *stage) || !NNK_PUSH(c->lowered->arena, &c->ops, op);
}

static void add_transfer(nnk_candidate *c, nnk_lowered_op *op, const nnk_stage_kind *kind, int to,
                         int from, nnk_span channels) {
  add_stage(c, op,
            &(nnk_stage){.kind = kind,
                         .out = {to, channels.begin, nnk_length(channels)},
                         .operand_count = 1,
                         .operands = {{from, channels.begin, nnk_length(channels)}}});
}

static nnk_storage *touch(const nnk_candidate *c, nnk_storage *storage) {
  if (storage->use.stamp != c->stamp) {
    memset(&storage->use, 0, sizeof storage->use);
    storage->use.stamp = c->stamp;
    storage->use.ring = storage->use.whole = -1;
  }
  return storage;
}

static int whole_buffer(nnk_candidate *c, nnk_storage *storage) {
  if (storage->use.whole < 0) {
    nnk_view dense = nnk_dense_view(NNK_AXES, storage->shape);
    storage->use.whole = add_view(c, storage, storage->shape, &dense);
  }
  return storage->use.whole;
}

static int ring_buffer(nnk_candidate *c, nnk_storage *storage) {
  if (storage->use.ring < 0)
    storage->use.ring = add_buffer(c, NULL, storage->format, storage->shape);
  return storage->use.ring;
}

// Whether kernels can use the storage where it is: a CPU's can, and an NPU's only on chip.
static bool in_reach(const nnk_candidate *c, const nnk_storage *storage) {
  return !c->lowered->target->has.is_npu || c->group.tiling.on_host ||
         storage->memory == NNK_RESIDENT;
}

static int read_view(nnk_candidate *c, nnk_lowered_op *op, const nnk_access *access, bool is_load) {
  for (int64_t i = 0; i < c->loads.count; i++) {
    const nnk_access *loaded = c->loads.items[i].access;
    if (loaded->storage == access->storage && nnk_view_equal(&loaded->view, &access->view))
      return c->loads.items[i].ring;
  }
  int view = add_view(c, access->storage, access->shape, &access->view);
  if (c->failed || is_load ||
      (in_reach(c, access->storage) && nnk_buffer_is_plain(&c->buffers.items[view])))
    return view;
  int ring = add_buffer(c, NULL, access->storage->format, access->shape);
  add_transfer(c, op, &nnk_stage_copy, ring, view, (nnk_span){0, access->shape[NNK_C]});
  c->failed |= !NNK_PUSH(c->lowered->arena, &c->loads, (struct nnk_load){access, ring});
  return ring;
}

// The buffer that an op reads an aligned operand from, after a load if it needs one.
static int read_aligned(nnk_candidate *c, nnk_lowered_op *op, nnk_storage *storage, bool is_load) {
  if (storage->use.ring >= 0) return storage->use.ring;
  int whole = whole_buffer(c, storage);
  if (is_load || in_reach(c, storage)) return whole;
  int ring = ring_buffer(c, storage);
  add_transfer(c, op, &nnk_stage_copy, ring, whole, (nnk_span){0, storage->shape[NNK_C]});
  return ring;
}

static nnk_operand read_operand(nnk_candidate *c, nnk_lowered_op *op, const nnk_access *access) {
  bool is_load = op->kind == &nnk_stage_decode || (op->kind == &nnk_stage_copy && op->out.aligned);
  int buffer = access->aligned ? read_aligned(c, op, access->storage, is_load)
                               : read_view(c, op, access, is_load);
  return (nnk_operand){
      .buffer = buffer, .first_channel = access->first_channel, .channels = access->shape[NNK_C]};
}

typedef enum { LOAD, STORE } direction;

// Copies a run of channels between the whole of an op's result and its ring buffer.
static void transfer_run(nnk_candidate *c, nnk_lowered_op *op, direction way, nnk_span channels) {
  if (nnk_length(channels) == 0) return;
  int whole = whole_buffer(c, op->out.storage);
  int ring = op->out.storage->use.ring;
  if (way == STORE)
    add_transfer(c, op, &nnk_stage_copy, whole, ring, channels);
  else
    add_transfer(c, op, &nnk_stage_copy, ring, whole, channels);
}

// A concatenation has several writers, and only some may be in this group. STORE copies out the
// channels that those write, and LOAD copies in the channels that earlier groups wrote.
static void transfer_channels(nnk_candidate *c, nnk_lowered_op *op, direction way) {
  nnk_span run = {0, 0};
  for (const nnk_lowered_op *writer = op->out.storage->writers; writer;
       writer = writer->next_writer) {
    bool in_group = writer->position >= c->begin && writer->position < c->end;
    bool wanted = way == STORE ? in_group : !in_group;
    if (!wanted) continue;
    int64_t first = writer->out.first_channel;
    nnk_span written = {first, first + writer->out.shape[NNK_C]};
    // Writers are listed by falling channel, so a neighbour extends the run downwards.
    if (written.end == run.begin) {
      run.begin = written.begin;
    } else {
      transfer_run(c, op, way, run);
      run = written;
    }
  }
  transfer_run(c, op, way, run);
}

static void add_op(nnk_candidate *c, nnk_lowered_op *op) {
  const nnk_access *out = &op->out;
  nnk_storage *storage = out->storage;
  nnk_stage stage = {.kind = op->kind,
                     .out = {0, out->first_channel, out->shape[NNK_C]},
                     .operand_count = op->operand_count,
                     .parameters = op->parameters,
                     .expr = op->expr};
  for (int i = 0; i < op->operand_count; i++)
    stage.operands[i] = read_operand(c, op, &op->operands[i]);
  if (op->kind == &nnk_stage_accumulate)
    stage.out.buffer = add_buffer(c, NULL, storage->format,
                                  (int64_t[]){out->shape[0], out->shape[1], 1, out->shape[3]});
  else if (!out->aligned)
    stage.out.buffer = add_view(c, storage, out->shape, &out->view);
  else if (!storage->use.read && in_reach(c, storage))
    stage.out.buffer = whole_buffer(c, storage);
  else
    stage.out.buffer = ring_buffer(c, storage);
  add_stage(c, op, &stage);

  if (op->kind == &nnk_stage_accumulate)
    add_transfer(c, op, &nnk_stage_flush, whole_buffer(c, storage), (int)stage.out.buffer,
                 (nnk_span){0, out->shape[NNK_C]});
  if (storage->use.ring < 0 || storage->use.last_writer != op) return;
  if (storage->use.read) transfer_channels(c, op, LOAD);
  if (storage->last_read >= c->end) transfer_channels(c, op, STORE);
}

// A result that a CPU must store anyway, and that is then summed, needs no ring buffer in between:
// the two own the same pixels of each tile.
static bool sums_in_place(const nnk_candidate *c, const nnk_lowered_op *op) {
  if (op->kind != &nnk_stage_accumulate || c->lowered->target->has.is_npu) return false;
  const nnk_access *in = op->operands;
  const nnk_lowered_op *writer = in->storage->writers;
  // What is stored past the cache would have to come back from DRAM.
  bool is_streamed = nnk_storage_bytes(in->storage) >= NNK_STREAMED_SPILL_BYTES;
  return in->aligned && writer && !writer->next_writer && !is_streamed &&
         in->shape[NNK_C] == in->storage->shape[NNK_C] && in->storage->last_read >= c->end;
}

// The loops run over the largest sink.
static void set_extent(nnk_group *group) {
  int64_t *extent = group->tiling.extent;
  for (const nnk_stage *stage = group->stages; stage < group->stages + group->stage_count;
       stage++) {
    if (!nnk_is_sink(group, stage) || stage->kind->ends_job) continue;
    for (int axis = 0; axis < NNK_AXES; axis++)
      extent[axis] = nnk_max(extent[axis], nnk_extent_of(group, nnk_stage_domain(stage), axis));
  }
}

bool nnk_build_group(nnk_candidate *c, int64_t begin, int64_t end) {
  nnk_lowered_op **ops = c->lowered->ops.items;
  c->begin = begin;
  c->end = end;
  c->stamp++;
  c->buffers.count = c->stages.count = c->storages.count = c->ops.count = c->loads.count = 0;
  c->group = (nnk_group){.tiling.on_host = ops[begin]->on_host};
  int64_t *jobs = &c->group.tiling.jobs;
  for (int64_t i = begin; i < end; i++) {
    const nnk_lowered_op *op = ops[i];
    if (op->earliest > begin || op->on_host != ops[begin]->on_host) return false;
    if (op->kind == &nnk_stage_accumulate) {
      if (*jobs && *jobs != op->out.shape[NNK_X]) return false;
      *jobs = op->out.shape[NNK_X];
    }
    touch(c, op->out.storage)->use.last_writer = op;
    for (int k = 0; k < op->operand_count; k++)
      touch(c, op->operands[k].storage)->use.read |= !sums_in_place(c, op);
  }
  for (int64_t i = begin; i < end && !c->failed; i++) add_op(c, ops[i]);
  if (c->failed) return false;
  c->group.buffers = c->buffers.items;
  c->group.buffer_count = (int)c->buffers.count;
  c->group.stages = c->stages.items;
  c->group.stage_count = (int)c->stages.count;
  set_extent(&c->group);
  return true;
}
