// One hash for tables, the order of samples and a program file's checksum. Stored files hold its
// values (docs/format.md), so it must not change.
#pragma once

#include <stdint.h>
#include <string.h>

// One-to-one in the state and in the word, so damage to one word always shows.
static inline uint64_t nnk_hash_word(uint64_t state, uint64_t word) {
  state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
  return state ^ state >> 32;
}

// The last word is padded with zeros.
static inline uint64_t nnk_hash_bytes(uint64_t state, const void *data, size_t size) {
  const unsigned char *bytes = data;
  for (size_t at = 0; at < size; at += sizeof state) {
    uint64_t word = 0;
    if (size - at >= sizeof word)
      memcpy(&word, bytes + at, sizeof word);
    else
      memcpy(&word, bytes + at, size - at);
    state = nnk_hash_word(state, word);
  }
  return state;
}
