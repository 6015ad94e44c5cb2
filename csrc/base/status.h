// Reporting: failures, log lines and progress.
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#include "nnkit_runtime.h"

#define NNK_PRINTF(string, first) __attribute__((format(printf, string, first)))
#define NNK_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define NNK_TRY(call)                    \
  do {                                   \
    nnk_status tried_ = (call);          \
    if (tried_ != NNK_OK) return tried_; \
  } while (0)

// Fills `diag`, which may be NULL. `node` may be NULL too.
void nnk_describe(nnk_diag *diag, nnk_status status, const char *node, const char *format, ...)
    NNK_PRINTF(4, 5);
void nnk_describe_v(nnk_diag *diag, nnk_status status, const char *node, const char *format,
                    va_list arguments) NNK_PRINTF(4, 0);

// These evaluate to `status`. They are macros so that static analysis sees that.
#define nnk_fail(diag, status, ...) (nnk_describe(diag, status, NULL, __VA_ARGS__), (status))
#define nnk_fail_named(diag, node, status, ...) \
  (nnk_describe(diag, status, node, __VA_ARGS__), (status))
#define nnk_out_of_memory(diag) nnk_fail(diag, NNK_NO_MEMORY, "out of memory")

// Copies a caller's size-prefixed struct, which may be NULL or from another release, over zeros.
// Refuses one whose size was not set, or that sets a member which this release lacks. A member
// added to such a struct must start at or past its old sizeof, as padding need not be zero.
nnk_status nnk_read_options(void *ours, size_t our_size, const void *theirs, const char *type,
                            nnk_diag *diag);
#define NNK_READ_OPTIONS(type, ours, theirs, diag) \
  nnk_read_options(ours, sizeof(type), theirs, #type, diag)

void nnk_log(const nnk_env *env, nnk_log_level level, const char *format, ...) NNK_PRINTF(3, 4);
nnk_status nnk_progress(const nnk_env *env, const char *task, int64_t done, int64_t total,
                        nnk_diag *diag);
