// A growing run of bytes or text.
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

bool nnk_equal_ignoring_case(const char *a, const char *b);
