// The executor. Running, profiling and simulating all issue the same commands through it.
#pragma once

#include "runtime/walk.h"

// Where each memory starts, for one thread. All NULL in an estimate.
typedef struct nnk_memories {
  unsigned char *ring_buffers, *residents, *spilled;
  const unsigned char *shared;
  unsigned char *own, *workspace;
  const nnk_binding *inputs, *outputs;
} nnk_memories;

typedef struct nnk_executor {
  const nnk_program *program;
  nnk_memories memories;
  nnk_walk walk;
  // If set, it is given each command in place of the command's own `run`.
  nnk_status (*intercept)(void *user, const nnk_command *command, nnk_diag *diag);
  void *user;
  bool takes_epilogues;  // a command may bring the next along, and then its own result is not kept
  bool saw_not_finite;   // in an input, as it was rounded; see runtime/screen.h
} nnk_executor;

// Checks the caller's tensors against the program's.
nnk_status nnk_check_bindings(const nnk_program *program, const nnk_binding *inputs,
                              const nnk_binding *outputs, nnk_diag *diag);

// Call before an executor's first job of a group, in every run.
void nnk_enter_group(nnk_executor *executor, const nnk_group *group);
// With each job cut into `parts`, `index` counts the parts of all of them.
nnk_status nnk_execute_job(nnk_executor *executor, int64_t index, int64_t parts, nnk_diag *diag);
