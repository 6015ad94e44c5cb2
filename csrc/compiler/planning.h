// Making a program report a vendor's plan, in place of the tiling that computes its results.
#pragma once

#include "vendors/vendor.h"

// Replaces the program's layers with the plan's, priced for the program's target. Each stage goes
// to the layer of the same origin.
nnk_status nnk_attach_plan(nnk_program *program, const nnk_vendor *vendor, const nnk_plan *plan,
                           nnk_diag *diag);
// The same with the plan for `graph`, which `vendor` quantized.
nnk_status nnk_plan_program(nnk_program *program, const nnk_vendor *vendor, const nnk_graph *graph,
                            nnk_diag *diag);
