// What an x86 CPU has, and its operating system lets a program use.
#pragma once

#include <stdbool.h>

#include "kernels/isa.h"

bool nnk_x86_has(nnk_isa isa);
bool nnk_x86_is_amd(void);
