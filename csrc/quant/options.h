// The options of quantization, described once. The quantizer, the binding and both command lines
// read this table, and the Python signatures and the manual are tested against it.
#pragma once

#include "base/status.h"
#include "nnkit_quant.h"

typedef enum nnk_option_type {
  NNK_OPTION_WORD,  // an enumeration, whose value is an index in `words`
  NNK_OPTION_REAL,  // a double
  NNK_OPTION_ON,    // true by default; its int says that it is off, and its flag is --no-NAME
} nnk_option_type;

enum { NNK_MOST_WORDS = 7 };

// A field of zero stands for the default: the first word, `fallback`, or on.
typedef struct nnk_quant_option {
  const char *name;  // Python's keyword; a flag has "-" for "_"
  nnk_option_type type;
  size_t offset;                          // in nnk_quantize_options
  const char *help;                       // of its flag
  const char *words[NNK_MOST_WORDS + 1];  // NULL after the last
  double above, most, fallback;           // a real's bounds and default
  const char *unit;                       // and what it counts
} nnk_quant_option;

const nnk_quant_option *nnk_quant_option_at(size_t index);  // NULL past the last

// `value` is a word's index, a real, or whether it is on. One out of bounds is refused.
nnk_status nnk_set_quant_option(nnk_quantize_options *options, const nnk_quant_option *option,
                                double value, nnk_diag *diag);
// Fills in the defaults, and refuses what is out of bounds.
nnk_status nnk_complete_quant_options(nnk_quantize_options *options, nnk_diag *diag);
