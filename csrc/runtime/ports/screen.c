#include "runtime/ports/screen.h"

#include <math.h>

#include "kernels/rows/rows.h"
#include "runtime/stage.h"

// An input is on another scale if one value in MOST_FAR_OUT is FAR_OUT times what its grid holds.
// A brighter scene or a hot pixel is neither, and nor is anything within 0 to 1.
enum { LOOKS = 257, MOST_FAR_OUT = 8, FAR_OUT = 8 };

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
      screens[input].rounded_to = nnk_format_of(group, &stage->out);
      screens[input].watched_by_loads |=
          stage->kind == &nnk_stage_copy &&
          nnk_buffer_of(group, &stage->operands[0])->memory == NNK_INPUT;
    }
  }
  for (int64_t i = 0; i < program->inputs.count; i++)
    screens[i].must_be_finite = quantized && nnk_dtype_is_float(program->inputs.items[i].dtype);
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

static nnk_status expect_scale(const nnk_tensor_info *port, const void *data, nnk_format grid,
                               nnk_diag *diag) {
  bool narrow = grid.dtype == NNK_U8;
  double low = ((narrow ? 0 : INT16_MIN) - grid.zero_point) * (double)grid.scale;
  double high = ((narrow ? UINT8_MAX : INT16_MAX) - grid.zero_point) * (double)grid.scale;
  double far = fmax(FAR_OUT * fmax(-low, high), 1), largest = 0;
  int64_t count = element_count(port), looks = nnk_min(count, LOOKS), far_out = 0;
  for (int64_t i = 0; i < looks; i++) {
    double value = nnk_get_real(data, port->dtype, count * i / looks);
    if (!isfinite(value) || fabs(value) <= far) continue;
    far_out++;
    if (fabs(value) > fabs(largest)) largest = value;
  }
  if (far_out < 2 || far_out * MOST_FAR_OUT < looks) return NNK_OK;
  return nnk_fail_named(diag, port->name, NNK_BAD_INPUT,
                        "input '%s' has values such as %g, far outside the range of %.3g to %.3g "
                        "that the program was quantized for, and would be clipped. Scale it as the "
                        "calibration samples were, such as from 0-255 to 0-1, or calibrate on "
                        "inputs like it",
                        port->name, largest, low, high);
}

nnk_status nnk_screen_inputs(const nnk_program *program, const nnk_input_screen *screens,
                             const nnk_binding *inputs, bool thorough, nnk_diag *diag) {
  for (int64_t i = 0; i < program->inputs.count; i++) {
    const nnk_tensor_info *port = &program->inputs.items[i];
    if (!screens[i].must_be_finite) continue;
    if (thorough || !screens[i].watched_by_loads)
      NNK_TRY(expect_finite(port, inputs[i].data, program->isa, diag));
    if (screens[i].rounded_to.dtype != NNK_NO_DTYPE)
      NNK_TRY(expect_scale(port, inputs[i].data, screens[i].rounded_to, diag));
  }
  return NNK_OK;
}
