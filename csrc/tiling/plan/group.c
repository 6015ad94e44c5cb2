#include "tiling/plan/group.h"

#include <string.h>

struct nnk_load {
  const nnk_access *access;
  int ring;
};

static int add_buffer(nnk_candidate *c, nnk_plane *plane, nnk_format format, const int64_t *shape) {
  nnk_buffer buffer = {.memory = plane ? plane->memory : NNK_RING,
                       .port = plane ? plane->port : 0,
                       .dtype = format.dtype,
                       .zero_point = format.zero_point,
                       .scale = format.scale};
  memcpy(buffer.shape, shape, sizeof buffer.shape);
  c->failed |= !NNK_PUSH(c->lowered->arena, &c->buffers, buffer) ||
               !NNK_PUSH(c->lowered->arena, &c->planes, plane);
  return (int)c->buffers.count - 1;
}

static int add_view(nnk_candidate *c, nnk_plane *plane, const int64_t *shape,
                    const nnk_view *view) {
  int index = add_buffer(c, plane, plane->format, shape);
  if (c->failed) return 0;
  nnk_buffer *buffer = &c->buffers.items[index];
  buffer->offset = view->offset * nnk_element_bytes(buffer);
  buffer->factor_count = view->count;
  memcpy(buffer->factors, view->factors, (size_t)view->count * sizeof *view->factors);
  return index;
}

static void add_stage(nnk_candidate *c, nnk_draft *draft, const nnk_stage *stage) {
  c->failed |= !NNK_PUSH(c->lowered->arena, &c->stages, *stage) ||
               !NNK_PUSH(c->lowered->arena, &c->drafts, draft);
}

static void add_transfer(nnk_candidate *c, nnk_draft *draft, const nnk_stage_kind *kind, int to,
                         int from, nnk_span channels) {
  add_stage(c, draft,
            &(nnk_stage){.kind = kind,
                         .out = {to, channels.begin, nnk_length(channels)},
                         .operand_count = 1,
                         .operands = {{from, channels.begin, nnk_length(channels)}}});
}

static nnk_plane *touch(const nnk_candidate *c, nnk_plane *plane) {
  if (plane->use.stamp != c->stamp) {
    memset(&plane->use, 0, sizeof plane->use);
    plane->use.stamp = c->stamp;
    plane->use.ring = plane->use.whole = -1;
  }
  return plane;
}

static int whole_buffer(nnk_candidate *c, nnk_plane *plane) {
  if (plane->use.whole < 0) {
    nnk_view dense = nnk_dense_view(NNK_AXES, plane->shape);
    plane->use.whole = add_view(c, plane, plane->shape, &dense);
  }
  return plane->use.whole;
}

static int ring_buffer(nnk_candidate *c, nnk_plane *plane) {
  if (plane->use.ring < 0) plane->use.ring = add_buffer(c, NULL, plane->format, plane->shape);
  return plane->use.ring;
}

// Whether kernels can use the plane where it is: a CPU's can, and an NPU's only on chip.
static bool in_reach(const nnk_candidate *c, const nnk_plane *plane) {
  return !c->lowered->target->has.is_npu || c->group.tiling.on_host ||
         plane->memory == NNK_RESIDENT;
}

static int read_view(nnk_candidate *c, nnk_draft *draft, const nnk_access *access, bool is_load) {
  for (int64_t i = 0; i < c->loads.count; i++) {
    const nnk_access *loaded = c->loads.items[i].access;
    if (loaded->plane == access->plane && nnk_view_equal(&loaded->view, &access->view))
      return c->loads.items[i].ring;
  }
  int view = add_view(c, access->plane, access->shape, &access->view);
  if (c->failed || is_load ||
      (in_reach(c, access->plane) && nnk_buffer_is_plain(&c->buffers.items[view])))
    return view;
  int ring = add_buffer(c, NULL, access->plane->format, access->shape);
  add_transfer(c, draft, &nnk_stage_copy, ring, view, (nnk_span){0, access->shape[NNK_C]});
  c->failed |= !NNK_PUSH(c->lowered->arena, &c->loads, (struct nnk_load){access, ring});
  return ring;
}

static nnk_operand read_operand(nnk_candidate *c, nnk_draft *draft, const nnk_access *access) {
  nnk_plane *plane = access->plane;
  bool is_load =
      draft->kind == &nnk_stage_decode || (draft->kind == &nnk_stage_copy && draft->out.aligned);
  nnk_operand operand = {plane->use.ring, access->first_channel, access->shape[NNK_C]};
  if (!access->aligned) {
    operand.buffer = read_view(c, draft, access, is_load);
  } else if (plane->use.ring < 0) {
    int whole = whole_buffer(c, plane);
    operand.buffer = is_load || in_reach(c, plane) ? whole : ring_buffer(c, plane);
    if (operand.buffer != whole)
      add_transfer(c, draft, &nnk_stage_copy, plane->use.ring, whole,
                   (nnk_span){0, plane->shape[NNK_C]});
  }
  return operand;
}

// Copies the channels that this group writes out to the whole plane, or the others in from it.
// Writers are listed by falling channel, so neighbours make one transfer.
static void transfer_channels(nnk_candidate *c, nnk_draft *draft, bool outward) {
  nnk_plane *plane = draft->out.plane;
  nnk_span run = {0, 0};
  for (const nnk_draft *writer = plane->writers;; writer = writer->next_writer) {
    if (writer && (writer->position >= c->begin && writer->position < c->end) != outward) continue;
    int64_t end = writer ? writer->out.first_channel + writer->out.shape[NNK_C] : -1;
    if (end != run.begin && nnk_length(run)) {
      int whole = whole_buffer(c, plane), ring = plane->use.ring;
      add_transfer(c, draft, &nnk_stage_copy, outward ? whole : ring, outward ? ring : whole, run);
    }
    if (!writer) return;
    run = (nnk_span){writer->out.first_channel, end == run.begin ? run.end : end};
  }
}

static void add_draft(nnk_candidate *c, nnk_draft *draft) {
  const nnk_access *out = &draft->out;
  nnk_plane *plane = out->plane;
  nnk_stage stage = {.kind = draft->kind,
                     .out = {0, out->first_channel, out->shape[NNK_C]},
                     .operand_count = draft->operand_count,
                     .parameters = draft->parameters,
                     .expr = draft->expr};
  for (int i = 0; i < draft->operand_count; i++)
    stage.operands[i] = read_operand(c, draft, &draft->operands[i]);
  if (draft->kind == &nnk_stage_accumulate)
    stage.out.buffer = add_buffer(c, NULL, plane->format,
                                  (int64_t[]){out->shape[0], out->shape[1], 1, out->shape[3]});
  else if (!out->aligned)
    stage.out.buffer = add_view(c, plane, out->shape, &out->view);
  else if (!plane->use.read && in_reach(c, plane))
    stage.out.buffer = whole_buffer(c, plane);
  else
    stage.out.buffer = ring_buffer(c, plane);
  add_stage(c, draft, &stage);

  if (draft->kind == &nnk_stage_accumulate)
    add_transfer(c, draft, &nnk_stage_flush, whole_buffer(c, plane), (int)stage.out.buffer,
                 (nnk_span){0, out->shape[NNK_C]});
  if (plane->use.ring < 0 || plane->use.last_writer != draft) return;
  if (plane->use.read) transfer_channels(c, draft, false);
  if (plane->last_read >= c->end) transfer_channels(c, draft, true);
}

// A load that a CPU must store anyway, and that is then summed, needs no ring in between: the two
// own the same pixels of each tile.
static bool sums_in_place(const nnk_candidate *c, const nnk_draft *draft) {
  if (draft->kind != &nnk_stage_accumulate || c->lowered->target->has.is_npu) return false;
  const nnk_access *in = draft->operands;
  const nnk_draft *writer = in->plane->writers;
  return in->aligned && writer && !writer->next_writer && writer->kind == &nnk_stage_copy &&
         in->shape[NNK_C] == in->plane->shape[NNK_C] && in->plane->last_read >= c->end;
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
  nnk_draft **drafts = c->lowered->drafts.items;
  c->begin = begin;
  c->end = end;
  c->stamp++;
  c->buffers.count = c->stages.count = c->planes.count = c->drafts.count = c->loads.count = 0;
  c->group = (nnk_group){.tiling.on_host = drafts[begin]->on_host};
  int64_t *jobs = &c->group.tiling.jobs;
  for (int64_t i = begin; i < end; i++) {
    const nnk_draft *draft = drafts[i];
    if (draft->earliest > begin || draft->on_host != drafts[begin]->on_host) return false;
    if (draft->kind == &nnk_stage_accumulate) {
      if (*jobs && *jobs != draft->out.shape[NNK_X]) return false;
      *jobs = draft->out.shape[NNK_X];
    }
    touch(c, draft->out.plane)->use.last_writer = draft;
    for (int k = 0; k < draft->operand_count; k++)
      touch(c, draft->operands[k].plane)->use.read |= !sums_in_place(c, draft);
  }
  for (int64_t i = begin; i < end && !c->failed; i++) add_draft(c, drafts[i]);
  if (c->failed) return false;
  c->group.buffers = c->buffers.items;
  c->group.buffer_count = (int)c->buffers.count;
  c->group.stages = c->stages.items;
  c->group.stage_count = (int)c->stages.count;
  set_extent(&c->group);
  return true;
}
