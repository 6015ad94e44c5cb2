#include "target/rules.h"

#include <stdio.h>
#include <string.h>

const char *nnk_engine_name(nnk_engine engine) {
  static const char *const NAMES[] = {"conv", "pool", "elementwise", "resample", "dma", "host"};
  return (size_t)engine < NNK_COUNT(NAMES) ? NAMES[engine] : "";
}

#define OF(member) offsetof(nnk_demand, member)
#define ON_HOST "The layer runs on the host."
#define IN_ROUNDS "A larger window, or a global pool, runs in rounds that keep to the limit."

static const nnk_rule RULES[] = {
    {.name = "kernel-height",
     .engine = NNK_ENGINE_CONV,
     .figure = "max_kernel_height",
     .demand = OF(kernel_height),
     .sentence = "A kernel, with its dilation, is at most {} high.",
     .beyond = ON_HOST},
    {.name = "kernel-area",
     .engine = NNK_ENGINE_CONV,
     .figure = "max_kernel_area",
     .demand = OF(kernel_area),
     .sentence = "A kernel, with its dilation, covers at most {} pixels.",
     .beyond = ON_HOST},
    {.name = "stride",
     .engine = NNK_ENGINE_CONV,
     .figure = "max_stride",
     .demand = OF(stride),
     .sentence = "A convolution's stride is at most {}.",
     .beyond = ON_HOST},
    {.name = "int16-activations",
     .engine = NNK_ENGINE_CONV,
     .figure = "int16_activations",
     .demand = OF(int16_activations),
     .sentence = "Activations cannot be 16-bit.",
     .beyond = ON_HOST},
    {.name = "int16-weights",
     .engine = NNK_ENGINE_CONV,
     .figure = "int16_weights",
     .demand = OF(int16_weights),
     .sentence = "Weights cannot be 16-bit.",
     .beyond = ON_HOST},
    {.name = "int16-both",
     .engine = NNK_ENGINE_CONV,
     .figure = "int16_both",
     .demand = OF(int16_both),
     .sentence = "Weights and activations cannot both be 16-bit.",
     .beyond = ON_HOST},
    {.name = "pool-height",
     .engine = NNK_ENGINE_POOL,
     .figure = "max_pool_height",
     .demand = OF(pool_height),
     .sentence = "A pooling window is at most {} high.",
     .beyond = IN_ROUNDS},
    {.name = "pool-width",
     .engine = NNK_ENGINE_POOL,
     .figure = "max_pool_width",
     .demand = OF(pool_width),
     .sentence = "A pooling window is at most {} wide.",
     .beyond = IN_ROUNDS},
    {.name = "pool-area",
     .engine = NNK_ENGINE_POOL,
     .figure = "max_pool_area",
     .demand = OF(pool_area),
     .sentence = "A pooling window covers at most {} pixels.",
     .beyond = IN_ROUNDS},
    {.name = "pool-stride",
     .engine = NNK_ENGINE_POOL,
     .figure = "max_pool_stride",
     .demand = OF(pool_stride),
     .sentence = "A pool's stride is at most {}.",
     .beyond = ON_HOST},
    {.name = "resample-taps",
     .engine = NNK_ENGINE_RESAMPLE,
     .figure = "max_resample_taps",
     .demand = OF(resample_taps),
     .sentence = "A resize reads at most {} pixels along each axis.",
     .beyond = ON_HOST},
};

const nnk_rule *nnk_rule_at(size_t index) {
  return index < NNK_COUNT(RULES) ? &RULES[index] : NULL;
}

static int64_t limit_of(const nnk_rule *rule, const nnk_target *target) {
  return (int64_t)nnk_figure_value(target, nnk_figure_named(rule->figure));
}

static int64_t asked_of(const nnk_rule *rule, const nnk_demand *demand) {
  return *(const int64_t *)(const void *)((const char *)demand + rule->demand);
}

static bool is_flag(const nnk_rule *rule) {
  return nnk_figure_named(rule->figure)->type == NNK_FIGURE_FLAG;
}

// A flag forbids when it is 0, and a number limits when it is not.
bool nnk_rule_applies(const nnk_rule *rule, const nnk_target *target) {
  if (!target->has.is_npu) return false;
  int64_t limit = limit_of(rule, target);
  return is_flag(rule) ? limit == 0 : limit != 0;
}

const nnk_rule *nnk_broken_rule(const nnk_target *target, const nnk_demand *demand) {
  for (const nnk_rule *rule = RULES; rule < RULES + NNK_COUNT(RULES); rule++) {
    int64_t asked = asked_of(rule, demand);
    if (asked && nnk_rule_applies(rule, target) && asked > limit_of(rule, target)) return rule;
  }
  return NULL;
}

nnk_sentence nnk_rule_sentence(const nnk_rule *rule, const nnk_target *target,
                               const nnk_demand *demand) {
  nnk_sentence sentence;
  const char *hole = strstr(rule->sentence, "{}");
  if (!hole) {
    snprintf(sentence.text, sizeof sentence.text, "%s", rule->sentence);
    return sentence;
  }
  char found[48] = "";
  if (demand) snprintf(found, sizeof found, " Here it is %lld.", (long long)asked_of(rule, demand));
  snprintf(sentence.text, sizeof sentence.text, "%.*s%lld%s%s", (int)(hole - rule->sentence),
           rule->sentence, (long long)limit_of(rule, target), hole + 2, found);
  return sentence;
}
