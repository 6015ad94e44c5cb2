// The timeline of a program whose layers are a vendor's plan, and carry their own prices.
//
// The layers of a group are one call. The host launches it; it loads its inputs, computes while its
// weights arrive, and stores its result. A call waits for the last.
#pragma once

#include "runtime/program.h"
#include "sim/simulate.h"

void nnk_add_price(nnk_price *call, nnk_price layer);
int64_t nnk_call_cycles(nnk_price call);

// Fills in the costs, the groups and the events of `timing`.
nnk_status nnk_time_plan(const nnk_program *program, nnk_timing *timing, nnk_diag *diag);
