// Running a map as the epilogue of the convolution before it, whose results then stay in registers.
// That is decided at load, so a program's file does not show it.
#pragma once

#include "runtime/stage.h"

// Sets each planned stage's `epilogue_operand`. Returns false without memory.
bool nnk_find_epilogues(const nnk_group *group, nnk_arena *arena);

// As nnk_map_as_epilogue, for a map's command (stages/map.c).
bool nnk_command_as_epilogue(const nnk_command *command, int source, nnk_epilogue *epilogue);
