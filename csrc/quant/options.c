#include "quant/options.h"

#include <string.h>

#define FIELD(name) offsetof(nnk_quantize_options, name)

_Static_assert(sizeof(nnk_quant_precision) == sizeof(int), "enumerations are accessed as ints");

static const nnk_quant_option OPTIONS[] = {
    {"precision", NNK_OPTION_WORD, FIELD(precision), "the width of activations",
     .words = {[NNK_QUANT_AUTO] = "auto", [NNK_QUANT_INT8] = "int8", [NNK_QUANT_INT16] = "int16"}},
    {"min_psnr", NNK_OPTION_REAL, FIELD(min_psnr), "what auto must reach", .above = 0, .most = 200,
     .fallback = 40, .unit = "dB"},
    {"ranges", NNK_OPTION_WORD, FIELD(ranges), "how ranges are chosen",
     .words = {[NNK_RANGES_AUTO] = "auto",
               [NNK_RANGES_MINMAX] = "minmax",
               [NNK_RANGES_PERCENTILE] = "percentile",
               [NNK_RANGES_MSE] = "mse",
               [NNK_RANGES_KL] = "kl"}},
    {"percentile", NNK_OPTION_REAL, FIELD(percentile), "what percentile ranges keep at each end",
     .above = 50, .most = 100, .fallback = 99.99, .unit = "percent"},
    {"rounding", NNK_OPTION_WORD, FIELD(rounding), "how weights are rounded",
     .words = {[NNK_ROUNDING_COMPENSATED] = "compensated", [NNK_ROUNDING_NEAREST] = "nearest"}},
    {"equalize", NNK_OPTION_ON, FIELD(no_equalization), "leave channels uneven"},
};

const nnk_quant_option *nnk_quant_option_at(size_t index) {
  return index < sizeof OPTIONS / sizeof *OPTIONS ? &OPTIONS[index] : NULL;
}

static double value_of(const nnk_quantize_options *options, const nnk_quant_option *option) {
  const char *field = (const char *)options + option->offset;
  if (option->type == NNK_OPTION_REAL) {
    double real = 0;
    memcpy(&real, field, sizeof real);
    return real == 0 ? option->fallback : real;
  }
  int whole = 0;
  memcpy(&whole, field, sizeof whole);
  if (option->type == NNK_OPTION_ON) return whole ? 0 : 1;
  return whole;
}

static nnk_status expect_in_bounds(const nnk_quant_option *option, double value, nnk_diag *diag) {
  if (option->type == NNK_OPTION_REAL && !(value > option->above && value <= option->most)) {
    return nnk_fail(diag, NNK_BAD_INPUT, "`%s` must be above %g and at most %g %s, not %g",
                    option->name, option->above, option->most, option->unit, value);
  }
  if (option->type == NNK_OPTION_WORD &&
      !(value >= 0 && value < NNK_MOST_WORDS && option->words[(int)value])) {
    return nnk_fail(diag, NNK_BAD_INPUT, "the value %g of `%s` is unknown", value, option->name);
  }
  return NNK_OK;
}

nnk_status nnk_set_quant_option(nnk_quantize_options *options, const nnk_quant_option *option,
                                double value, nnk_diag *diag) {
  NNK_TRY(expect_in_bounds(option, value, diag));
  char *field = (char *)options + option->offset;
  if (option->type == NNK_OPTION_REAL) {
    memcpy(field, &value, sizeof value);
    return NNK_OK;
  }
  int whole = option->type == NNK_OPTION_ON ? value == 0 : (int)value;
  memcpy(field, &whole, sizeof whole);
  return NNK_OK;
}

nnk_status nnk_complete_quant_options(nnk_quantize_options *options, nnk_diag *diag) {
  for (size_t i = 0; nnk_quant_option_at(i); i++) {
    const nnk_quant_option *option = nnk_quant_option_at(i);
    NNK_TRY(nnk_set_quant_option(options, option, value_of(options, option), diag));
  }
  return NNK_OK;
}
