// Protobuf's wire format, read in place.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The unread part of a message. Reading stops at the first byte that makes no sense.
typedef struct nnk_wire {
  const unsigned char *next, *end;
} nnk_wire;

typedef enum nnk_wire_type {
  NNK_WIRE_VARINT = 0,
  NNK_WIRE_FIXED64 = 1,
  NNK_WIRE_BYTES = 2,
  NNK_WIRE_FIXED32 = 5,
} nnk_wire_type;

typedef struct nnk_field {
  int64_t number;
  nnk_wire_type type;
  uint64_t value;  // 0 for NNK_WIRE_BYTES
  nnk_wire bytes;  // all zeros for the other types
} nnk_field;

static inline size_t nnk_wire_size(nnk_wire wire) {
  return wire.next ? (size_t)(wire.end - wire.next) : 0;
}
bool nnk_wire_equals(nnk_wire wire, const char *text);

// Whether the message is whole fields and nothing else. Does not look inside them.
bool nnk_wire_valid(nnk_wire message);
// Moves past the next field with this number.
bool nnk_wire_next(nnk_wire *message, int number, nnk_field *field);
int64_t nnk_wire_count(nnk_wire message, int number);
// The last field with this number, as protobuf prescribes; all zeros if there is none.
nnk_field nnk_wire_find(nnk_wire message, int number);
// The value of `key` in a repeated field of (key, value) messages; all zeros if there is none.
nnk_wire nnk_wire_lookup(nnk_wire message, int number, const char *key);

// Walks a repeated number, packed or not. Set the first three members.
typedef struct nnk_wire_numbers {
  nnk_wire message;
  int number;
  nnk_wire_type type;
  nnk_wire packed;
} nnk_wire_numbers;

bool nnk_wire_next_number(nnk_wire_numbers *numbers, uint64_t *value);
int64_t nnk_wire_count_numbers(nnk_wire_numbers numbers);
