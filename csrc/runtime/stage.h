// The kinds of stage. Each is a record in runtime/stages; the tiler, the executor and the simulator
// know a stage only through it.
#pragma once

#include "runtime/buffer.h"

// Programs store a kind's position, so new ones go at the end.
// clang-format off
#define NNK_STAGE_KINDS(X)                                                               \
  X(copy) X(rearrange) X(pad) X(map) X(conv) X(pool) X(resample) X(reduce_channels)      \
  X(accumulate) X(flush) X(finish) X(requantize) X(host) X(decode) X(encode)
// clang-format on

// One stage, on one box. Tiles are in their operands' own coordinates: channel 0 is first_channel.
typedef struct nnk_command {
  const nnk_program *program;
  const nnk_group *group;
  const nnk_stage *stage;
  int64_t batch;
  nnk_box box;
  bool opens_job;                      // the stage's first command in this job
  nnk_tile out, in[NNK_MAX_OPERANDS];  // of a buffer that is not plain, only `box` and `format`
  unsigned char *out_memory, *in_memory[NNK_MAX_OPERANDS];  // where each buffer's memory starts
  const unsigned char *shared;  // the stage's own parts of these three; see nnk_stage_plan
  unsigned char *own;
  void *workspace;
  const nnk_binding *frame;            // the caller's, if the stage reads or writes one
  bool *saw_not_finite;                // for a load to set, if it rounds NaN or Inf in an input
  const struct nnk_command *epilogue;  // the next stage's, on the same box, to run too; or NULL
} nnk_command;

typedef struct nnk_stage_kind {
  const char *name;
  nnk_engine engine;
  bool takes_any_view;  // its buffers need not be plain
  bool over_operand;    // it walks its first operand rather than its result
  bool whole_channels;  // it cannot be cut along the channels
  bool ends_job;        // it runs once, after a job's last tile

  // Whether `run` is safe for every box, given that the buffers and operands exist.
  bool (*valid)(const nnk_group *group, const nnk_stage *stage);
  // The access map: what `out` reads of an operand, whose `extent` is given, along one axis. It
  // never decreases, and goes on past both ends of the image; the caller clips it. NULL reads the
  // same span, or index 0 of an extent of 1.
  nnk_span (*reads)(const nnk_stage *stage, int operand, int axis, nnk_span out, int64_t extent);
  // MACs, taps or elementwise operations for one element of the box. NULL is 1.
  double (*work)(const nnk_group *group, const nnk_stage *stage);
  void (*demand)(const nnk_group *group, const nnk_stage *stage, nnk_demand *demand);  // or NULL
  // Fills in the sizes in stage->plan, and then any shared bytes. Either may be NULL.
  void (*plan)(const nnk_program *program, const nnk_group *group, const nnk_stage *stage);
  void (*prepare)(const nnk_program *program, const nnk_group *group, const nnk_stage *stage,
                  unsigned char *shared);
  nnk_status (*run)(const nnk_command *command, nnk_diag *diag);
} nnk_stage_kind;

#define X(name) extern const nnk_stage_kind nnk_stage_##name;
NNK_STAGE_KINDS(X)
#undef X

static inline const nnk_buffer *nnk_buffer_of(const nnk_group *group, const nnk_operand *operand) {
  return &group->buffers[operand->buffer];
}

static inline nnk_format nnk_format_of(const nnk_group *group, const nnk_operand *operand) {
  return nnk_buffer_format(nnk_buffer_of(group, operand));
}

static inline int64_t nnk_extent_of(const nnk_group *group, const nnk_operand *operand, int axis) {
  return axis == NNK_C ? operand->channels : nnk_buffer_of(group, operand)->shape[axis];
}

// For a loop over all that a stage touches: 0 is its result, and 1 to operand_count its operands.
static inline const nnk_operand *nnk_stage_tensor(const nnk_stage *stage, int index) {
  return index == 0 ? &stage->out : &stage->operands[index - 1];
}

// The operand whose coordinates a stage's boxes are in.
static inline const nnk_operand *nnk_stage_domain(const nnk_stage *stage) {
  return stage->kind->over_operand ? &stage->operands[0] : &stage->out;
}

// A sink decides what a tile computes; every other stage computes what its readers need.
static inline bool nnk_is_sink(const nnk_group *group, const nnk_stage *stage) {
  return stage->kind->over_operand || nnk_buffer_of(group, &stage->out)->memory != NNK_RING_BUFFER;
}

static inline nnk_span nnk_stage_reads(const nnk_group *group, const nnk_stage *stage, int operand,
                                       int axis, nnk_span out) {
  int64_t extent = nnk_extent_of(group, &stage->operands[operand], axis);
  if (stage->kind->reads) return stage->kind->reads(stage, operand, axis, out, extent);
  return extent == 1 ? (nnk_span){0, 1} : out;
}

static inline nnk_span nnk_window_reads(const nnk_window *window, int axis, nnk_span out) {
  int i = axis - NNK_Y;
  int64_t reach = (window->kernel[i] - 1) * window->dilation[i] + 1;
  return (nnk_span){out.begin * window->stride[i] - window->pad_begin[i],
                    (out.end - 1) * window->stride[i] - window->pad_begin[i] + reach};
}

// Helpers for `valid`.
static inline bool nnk_same_extent(const nnk_group *group, const nnk_operand *a,
                                   const nnk_operand *b, int axis) {
  return nnk_extent_of(group, a, axis) == nnk_extent_of(group, b, axis);
}

static inline bool nnk_has_extents(const nnk_group *group, const nnk_operand *operand, int64_t rows,
                                   int64_t columns, int64_t channels) {
  const int64_t *shape = nnk_buffer_of(group, operand)->shape;
  return shape[NNK_Y] == rows && shape[NNK_X] == columns && operand->channels == channels;
}
