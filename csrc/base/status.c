#include "base/status.h"

#include <stdio.h>
#include <string.h>

void nnk_describe_v(nnk_diag *diag, nnk_status status, const char *node, const char *format,
                    va_list arguments) {
  if (!diag) return;
  nnk_diag described = {.status = status};  // the arguments may point into `diag`
  snprintf(described.node, sizeof described.node, "%s", node ? node : "");
  vsnprintf(described.message, sizeof described.message, format, arguments);
  *diag = described;
}

void nnk_describe(nnk_diag *diag, nnk_status status, const char *node, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  nnk_describe_v(diag, status, node, format, arguments);
  va_end(arguments);
}

void nnk_read_options(void *ours, size_t our_size, const void *theirs) {
  memset(ours, 0, our_size);
  if (theirs) {
    size_t their_size = *(const size_t *)theirs;
    memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
  }
  *(size_t *)ours = our_size;
}

void nnk_log(const nnk_env *env, nnk_log_level level, const char *format, ...) {
  if (!env || !env->log) return;
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  env->log(env->user, level, message);
}

nnk_status nnk_progress(const nnk_env *env, const char *task, int64_t done, int64_t total,
                        nnk_diag *diag) {
  if (!env || !env->progress || !env->progress(env->user, task, done, total)) return NNK_OK;
  return nnk_fail(diag, NNK_CANCELLED, "stopped while %s", task);
}
