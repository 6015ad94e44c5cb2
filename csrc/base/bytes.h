// A growing run of bytes or text, and whole files.
#pragma once

#include "base/arena.h"

// Appending never reports failure: check once, at the end, with nnk_bytes_status.
typedef struct nnk_bytes {
  nnk_allocator allocator;
  unsigned char *data;  // followed by a NUL once anything was appended
  size_t size, capacity;
  bool failed;
} nnk_bytes;

nnk_bytes nnk_bytes_make(nnk_allocator allocator);
void nnk_bytes_release(nnk_bytes *bytes);
nnk_status nnk_bytes_status(const nnk_bytes *bytes, nnk_diag *diag);

// Returns room for `size` more bytes, or NULL.
unsigned char *nnk_bytes_extend(nnk_bytes *bytes, size_t size);
void nnk_bytes_append(nnk_bytes *bytes, const void *data, size_t size);
void nnk_bytes_printf(nnk_bytes *bytes, const char *format, ...) NNK_PRINTF(2, 3);
void nnk_bytes_json_string(nnk_bytes *bytes, const char *text);  // quoted and escaped

// Appends a regular file's content; one over `most` bytes is NNK_UNSUPPORTED, unread.
nnk_status nnk_read_file(const char *path, size_t most, nnk_bytes *content, nnk_diag *diag);
// Replaces the file that `path` is or links to in one step, with the same permissions, or leaves it
// as it was. A pipe or a device is written to.
nnk_status nnk_write_file(const char *path, const void *data, size_t size, nnk_diag *diag);
