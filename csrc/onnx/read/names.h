// Names from a model: as safe text, and as the keys of a hash table.
#pragma once

#include "base/arena.h"
#include "onnx/read/wire.h"

// A copy that is valid UTF-8: a NUL or a stray byte is spelled \xNN. NULL when memory runs out.
char *nnk_safe_text(nnk_arena *arena, nnk_wire bytes);

// Zero it to start. It borrows its keys.
typedef struct nnk_names {
  struct nnk_name_entry *entries;
  size_t count, capacity;
} nnk_names;

void *nnk_names_get(const nnk_names *names, const char *key);  // or NULL
// Returns false when memory runs out.
bool nnk_names_put(nnk_names *names, nnk_arena *arena, const char *key, void *value);
