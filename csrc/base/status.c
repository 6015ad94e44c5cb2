#include "base/status.h"

#include <stdio.h>
#include <string.h>

enum { MOST_OPTIONS_BYTES = 4096 };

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

nnk_status nnk_read_options(void *ours, size_t our_size, const void *theirs, const char *type,
                            nnk_diag *diag) {
  memset(ours, 0, our_size);
  size_t their_size = theirs ? *(const size_t *)theirs : our_size;
  if (their_size <= sizeof their_size || their_size > MOST_OPTIONS_BYTES)
    return nnk_fail(diag, NNK_BAD_INPUT, "the `size` of an %s is %zu; set it to sizeof(%s)", type,
                    their_size, type);
  for (size_t i = our_size; i < their_size; i++)
    if (((const unsigned char *)theirs)[i])
      return nnk_fail(diag, NNK_UNSUPPORTED,
                      "an %s sets a member from a later release; link a newer nnkit", type);
  if (theirs) memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
  *(size_t *)ours = our_size;
  return NNK_OK;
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
