// The files of `dump_dir`. Without a folder, nothing is written.
#pragma once

#include "ir/graph.h"

typedef struct nnk_dump {
  const char *folder;
  const nnk_env *env;
  int graphs;  // written so far
} nnk_dump;

// Refuses a folder in which some dump could replace a file that is claimed or read-only.
nnk_status nnk_expect_room_for_dump(const nnk_claims *claims, const char *folder, nnk_diag *diag);

nnk_status nnk_dump_text(const nnk_dump *dump, const char *file, const nnk_bytes *text,
                         nnk_diag *diag);
// Writes NN-step.txt and NN-step.onnx. `dump` is an nnk_dump, so that passes can call this.
nnk_status nnk_dump_graph(void *dump, const char *step, const nnk_graph *graph, nnk_diag *diag);
nnk_status nnk_dump_commands(const nnk_dump *dump, const nnk_program *program, nnk_diag *diag);
