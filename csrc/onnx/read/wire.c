#include "onnx/read/wire.h"

#include <string.h>

static bool take_varint(nnk_wire *wire, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64 && wire->next != wire->end; shift += 7) {
    unsigned char byte = *wire->next++;
    *value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

static bool take_number(nnk_wire *wire, nnk_wire_type type, uint64_t *value) {
  if (type == NNK_WIRE_VARINT) return take_varint(wire, value);
  size_t size = type == NNK_WIRE_FIXED32 ? 4 : 8;
  if ((type != NNK_WIRE_FIXED32 && type != NNK_WIRE_FIXED64) || nnk_wire_size(*wire) < size)
    return false;
  *value = 0;
  memcpy(value, wire->next, size);
  wire->next += size;
  return true;
}

static bool take_field(nnk_wire *message, nnk_field *field) {
  nnk_wire rest = *message;
  uint64_t tag = 0;
  if (!take_varint(&rest, &tag) || tag < 8) return false;
  *field = (nnk_field){.number = (int64_t)(tag >> 3), .type = (nnk_wire_type)(tag & 7)};
  if (field->type == NNK_WIRE_BYTES) {
    uint64_t size = 0;
    if (!take_varint(&rest, &size) || size > nnk_wire_size(rest)) return false;
    field->bytes = (nnk_wire){rest.next, rest.next + size};
    rest.next += size;
  } else if (!take_number(&rest, field->type, &field->value)) {
    return false;
  }
  *message = rest;
  return true;
}

bool nnk_wire_equals(nnk_wire wire, const char *text) {
  size_t size = nnk_wire_size(wire);
  return size == strlen(text) && (!size || !memcmp(wire.next, text, size));
}

bool nnk_wire_valid(nnk_wire message) {
  for (nnk_field field; message.next != message.end;)
    if (!take_field(&message, &field)) return false;
  return true;
}

bool nnk_wire_next(nnk_wire *message, int number, nnk_field *field) {
  while (take_field(message, field))
    if (field->number == number) return true;
  return false;
}

int64_t nnk_wire_count(nnk_wire message, int number) {
  int64_t count = 0;
  for (nnk_field field; nnk_wire_next(&message, number, &field);) count++;
  return count;
}

nnk_field nnk_wire_find(nnk_wire message, int number) {
  nnk_field last = {0};
  for (nnk_field field; nnk_wire_next(&message, number, &field);) last = field;
  return last;
}

nnk_wire nnk_wire_lookup(nnk_wire message, int number, const char *key) {
  for (nnk_field entry; nnk_wire_next(&message, number, &entry);)
    if (nnk_wire_equals(nnk_wire_find(entry.bytes, 1).bytes, key))
      return nnk_wire_find(entry.bytes, 2).bytes;
  return (nnk_wire){0};
}

bool nnk_wire_next_number(nnk_wire_numbers *numbers, uint64_t *value) {
  while (!nnk_wire_size(numbers->packed)) {
    nnk_field field;
    if (!nnk_wire_next(&numbers->message, numbers->number, &field)) return false;
    *value = field.value;
    if (field.type == numbers->type) return true;
    numbers->packed = field.bytes;
  }
  return take_number(&numbers->packed, numbers->type, value);
}

int64_t nnk_wire_count_numbers(nnk_wire_numbers numbers) {
  int64_t count = 0;
  for (uint64_t value = 0; nnk_wire_next_number(&numbers, &value);) count++;
  return count;
}
