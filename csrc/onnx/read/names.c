#include "onnx/read/names.h"

#include <stdio.h>
#include <string.h>

// The length of the character that starts at `c`, or 0 for a NUL or anything that is not UTF-8.
static size_t character_length(const unsigned char *c, size_t left) {
  if (*c < 0x80) return *c != 0;
  size_t length = 2 + (size_t)(*c >= 0xe0) + (size_t)(*c >= 0xf0);
  if (*c < 0xc2 || *c > 0xf4 || length > left) return 0;
  uint32_t code = *c & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((c[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (c[i] & 0x3fU);
  }
  static const uint32_t LEAST[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  bool surrogate = code >= 0xd800 && code < 0xe000;
  return code < LEAST[length] || code > 0x10ffff || surrogate ? 0 : length;
}

// Returns the length of the safe text, and writes it unless `text` is NULL.
static size_t spell(nnk_wire bytes, char *text) {
  size_t size = 0;
  while (nnk_wire_size(bytes)) {
    size_t length = character_length(bytes.next, nnk_wire_size(bytes));
    if (text && length) memcpy(text + size, bytes.next, length);
    if (text && !length) snprintf(text + size, sizeof "\\x00", "\\x%02x", *bytes.next);
    size += length ? length : strlen("\\x00");
    bytes.next += length ? length : 1;
  }
  return size;
}

char *nnk_safe_text(nnk_arena *arena, nnk_wire bytes) {
  char *text = NNK_NEW(arena, char, spell(bytes, NULL) + 1);
  if (text) spell(bytes, text);
  return text;
}

struct nnk_name_entry {
  const char *key;
  void *value;
};

// The entry that holds `key`, or the free one where it belongs.
static struct nnk_name_entry *probe(const nnk_names *names, const char *key) {
  uint64_t hash = UINT64_C(0xcbf29ce484222325);  // FNV-1a
  for (const char *c = key; *c; c++) hash = (hash ^ (unsigned char)*c) * UINT64_C(0x100000001b3);
  for (size_t i = (size_t)(hash ^ hash >> 32);; i++) {
    struct nnk_name_entry *entry = &names->entries[i & (names->capacity - 1)];
    if (!entry->key || !strcmp(entry->key, key)) return entry;
  }
}

void *nnk_names_get(const nnk_names *names, const char *key) {
  return names->count ? probe(names, key)->value : NULL;
}

static bool grow(nnk_names *names, nnk_arena *arena) {
  nnk_names grown = {.count = names->count, .capacity = names->capacity ? 2 * names->capacity : 8};
  grown.entries = NNK_NEW(arena, struct nnk_name_entry, grown.capacity);
  if (!grown.entries) return false;
  for (size_t i = 0; i < names->capacity; i++)
    if (names->entries[i].key) *probe(&grown, names->entries[i].key) = names->entries[i];
  *names = grown;
  return true;
}

bool nnk_names_put(nnk_names *names, nnk_arena *arena, const char *key, void *value) {
  if (2 * names->count >= names->capacity && !grow(names, arena)) return false;
  struct nnk_name_entry *entry = probe(names, key);
  names->count += !entry->key;
  *entry = (struct nnk_name_entry){key, value};
  return true;
}
