#include "base/bytes.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

nnk_bytes nnk_bytes_make(nnk_allocator allocator) { return (nnk_bytes){.allocator = allocator}; }

void nnk_bytes_release(nnk_bytes *bytes) {
  nnk_release(bytes->allocator, bytes->data);
  *bytes = nnk_bytes_make(bytes->allocator);
}

nnk_status nnk_bytes_status(const nnk_bytes *bytes, nnk_diag *diag) {
  return bytes->failed ? nnk_out_of_memory(diag) : NNK_OK;
}

unsigned char *nnk_bytes_extend(nnk_bytes *bytes, size_t size) {
  bytes->failed |= size > PTRDIFF_MAX / 4;
  if (bytes->failed) return NULL;
  if (bytes->size + size >= bytes->capacity) {
    size_t capacity = 2 * bytes->size + size + 256;
    unsigned char *grown = nnk_allocate(bytes->allocator, capacity);
    bytes->failed = !grown;
    if (!grown) return NULL;
    if (bytes->size) memcpy(grown, bytes->data, bytes->size);
    nnk_release(bytes->allocator, bytes->data);
    bytes->data = grown;
    bytes->capacity = capacity;
  }
  bytes->size += size;
  bytes->data[bytes->size] = 0;
  return bytes->data + bytes->size - size;
}

void nnk_bytes_append(nnk_bytes *bytes, const void *data, size_t size) {
  unsigned char *room = nnk_bytes_extend(bytes, size);
  if (room && size) memcpy(room, data, size);
}

void nnk_bytes_printf(nnk_bytes *bytes, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  unsigned char *room = nnk_bytes_extend(bytes, length);
  if (!room) return;
  va_start(arguments, format);
  vsnprintf((char *)room, length + 1, format, arguments);
  va_end(arguments);
}

void nnk_bytes_json_string(nnk_bytes *bytes, const char *text) {
  nnk_bytes_append(bytes, "\"", 1);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
    if (*c < ' ' || *c == '"' || *c == '\\')
      nnk_bytes_printf(bytes, "\\u%04x", *c);
    else
      nnk_bytes_append(bytes, c, 1);
  }
  nnk_bytes_append(bytes, "\"", 1);
}

bool nnk_equal_ignoring_case(const char *a, const char *b) {
  for (; *a && *b; a++, b++)
    if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
  return *a == *b;
}
