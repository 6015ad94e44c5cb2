#include "runtime/ports/screen.h"

#include <math.h>

#include "kernels/rows/rows.h"
#include "runtime/stage.h"

// An input is on another scale if one value in `one_in` is past `times` what its grid holds, and
// past
// 1. A somewhat brighter scene or a hot pixel is not, and nor is anything within 0 to 1.
static const struct {
  double times;
  int one_in;
} excesses[] = {{8, 8}, {2, 2}};
// So it is if its grid has no negative values, and this many lie a quarter of the range below zero.
enum { LOOKS = 257, NEGATIVE_ONE_IN = 4 };

static bool rounds(const nnk_group *group, const nnk_stage *stage) {
  nnk_format out = nnk_format_of(group, &stage->out);
  if (out.dtype != NNK_U8 && out.dtype != NNK_I16) return false;
  if (out.scale != 1 || out.zero_point != 0) return true;
  return stage->kind == &nnk_stage_copy &&
         nnk_format_of(group, &stage->operands[0]).dtype == NNK_F32;
}

static bool only_converts(const nnk_stage *stage) {
  bool casts = stage->kind == &nnk_stage_map && stage->expr->step_count == 0;
  return stage->operand_count == 1 && (casts || stage->kind == &nnk_stage_copy);
}

// The input whose values a stage hands on, perhaps after earlier ones have moved them; or -1.
static int64_t input_behind(const nnk_group *group, int index) {
  const nnk_stage *stage = &group->stages[index];
  while (only_converts(stage)) {
    const nnk_buffer *from = nnk_buffer_of(group, &stage->operands[0]);
    if (from->memory == NNK_INPUT) return from->port;
    if (from->memory != NNK_RING_BUFFER) return -1;
    int64_t ring = stage->operands[0].buffer;
    do index--;
    while (index >= 0 && group->stages[index].out.buffer != ring);
    if (index < 0) return -1;
    stage = &group->stages[index];
  }
  return -1;
}

nnk_input_range nnk_range_held(nnk_format grid) {
  bool narrow = grid.dtype == NNK_U8;
  return (nnk_input_range){
      ((narrow ? 0 : INT16_MIN) - grid.zero_point) * (double)grid.scale,
      ((narrow ? UINT8_MAX : INT16_MAX) - grid.zero_point) * (double)grid.scale};
}

nnk_input_screen *nnk_input_screens(const nnk_program *program, nnk_arena *arena) {
  nnk_input_screen *screens = NNK_NEW(arena, nnk_input_screen, program->inputs.count);
  if (!screens) return NULL;
  bool quantized = false;
  for (int64_t g = 0; g < program->groups.count; g++) {
    const nnk_group *group = &program->groups.items[g];
    for (int s = 0; s < group->stage_count; s++) {
      const nnk_stage *stage = &group->stages[s];
      if (!rounds(group, stage)) continue;
      quantized = true;
      int64_t input = input_behind(group, s);
      if (input < 0) continue;
      screens[input].range = nnk_range_held(nnk_format_of(group, &stage->out));
      screens[input].watched_by_loads |=
          stage->kind == &nnk_stage_copy &&
          nnk_buffer_of(group, &stage->operands[0])->memory == NNK_INPUT;
    }
  }
  for (int64_t i = 0; i < program->inputs.count; i++) {
    screens[i].must_be_finite = quantized && nnk_dtype_is_float(program->inputs.items[i].dtype);
    if (program->input_ranges) screens[i].range = program->input_ranges[i];
  }
  return screens;
}

static int64_t element_count(const nnk_tensor_info *port) {
  return (int64_t)(port->bytes / nnk_dtype_size(port->dtype));
}

static nnk_status expect_finite(const nnk_tensor_info *port, const void *data, nnk_isa isa,
                                nnk_diag *diag) {
  int64_t count = element_count(port);
  if (port->dtype == NNK_F32 && nnk_rows_for(isa)->all_finite(data, count)) return NNK_OK;
  for (int64_t i = 0; i < count; i++) {
    double value = nnk_get_real(data, port->dtype, i);
    if (isfinite(value)) continue;
    return nnk_fail_named(diag, port->name, NNK_BAD_INPUT,
                          "input '%s' has %s at element %lld, and a quantized program holds no "
                          "NaN or Inf. Replace them first, as torch.nan_to_num does",
                          port->name, isnan(value) ? "NaN" : "Inf", (long long)i);
  }
  return NNK_OK;
}

// If one value in `one_in` is outside the bounds, returns the furthest; otherwise 0.
static double furthest_stray(const nnk_tensor_info *port, const void *data, double low, double high,
                             int one_in) {
  int64_t count = element_count(port), looks = nnk_min(count, LOOKS), strays = 0;
  double furthest = 0;
  for (int64_t i = 0; i < looks; i++) {
    double value = nnk_get_real(data, port->dtype, count * i / looks);
    if (!isfinite(value) || (value >= low && value <= high)) continue;
    strays++;
    if (fabs(value) > fabs(furthest)) furthest = value;
  }
  return strays >= 2 && strays * one_in >= looks ? furthest : 0;
}

static nnk_status expect_scale(const nnk_tensor_info *port, const void *data, nnk_input_range range,
                               nnk_diag *diag) {
  double low = range.low, high = range.high;
  double stray = low == 0 ? furthest_stray(port, data, -high / 4, INFINITY, NEGATIVE_ONE_IN) : 0;
  for (size_t i = 0; stray == 0 && i < NNK_COUNT(excesses); i++) {
    double far = fmax(excesses[i].times * fmax(-low, high), 1);
    stray = furthest_stray(port, data, -far, far, excesses[i].one_in);
  }
  if (stray == 0) return NNK_OK;
  return nnk_fail_named(diag, port->name, NNK_BAD_INPUT,
                        "input '%s' has values such as %g, far outside the range of %.3g to %.3g "
                        "that the program was quantized for, and would be clipped. Scale it as the "
                        "calibration samples were, such as from 0-255 to 0-1, or calibrate on "
                        "inputs like it",
                        port->name, stray, low, high);
}

nnk_status nnk_screen_inputs(const nnk_program *program, const nnk_input_screen *screens,
                             const nnk_binding *inputs, bool thorough, nnk_diag *diag) {
  for (int64_t i = 0; i < program->inputs.count; i++) {
    const nnk_tensor_info *port = &program->inputs.items[i];
    if (!screens[i].must_be_finite) continue;
    if (thorough || !screens[i].watched_by_loads)
      NNK_TRY(expect_finite(port, inputs[i].data, program->isa, diag));
    if (screens[i].range.low < screens[i].range.high)
      NNK_TRY(expect_scale(port, inputs[i].data, screens[i].range, diag));
  }
  return NNK_OK;
}
