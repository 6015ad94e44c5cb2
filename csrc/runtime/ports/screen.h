// Refusing the inputs that a quantized program would turn into plausible nonsense. Rounding makes
// numbers of NaN and Inf, and makes a picture of 0 to 255 white if the program takes 0 to 1.
#pragma once

#include "runtime/program.h"

// What a program does with one of its inputs.
typedef struct nnk_input_screen {
  bool must_be_finite;
  bool watched_by_loads;  // so it need be searched only if a load has seen NaN or Inf
  nnk_input_range range;  // if the program starts by rounding it
} nnk_input_screen;

nnk_input_range nnk_range_held(nnk_format grid);

// Returns one for each input, or NULL when memory runs out.
nnk_input_screen *nnk_input_screens(const nnk_program *program, nnk_arena *arena);

// Call before a run. If a load then sees NaN or Inf, call it again with `thorough`, to name that.
nnk_status nnk_screen_inputs(const nnk_program *program, const nnk_input_screen *screens,
                             const nnk_binding *inputs, bool thorough, nnk_diag *diag);

// For a piece of a graph, whose inputs are a model's inner tensors, and may hold anything.
void nnk_context_take_any_values(nnk_context *context);
