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
    {"kernel-height", NNK_ENGINE_CONV, "max_kernel_height", OF(kernel_height),
     "A kernel, with its dilation, is at most {} high.", ON_HOST},
    {"kernel-area", NNK_ENGINE_CONV, "max_kernel_area", OF(kernel_area),
     "A kernel, with its dilation, covers at most {} pixels.", ON_HOST},
    {"stride", NNK_ENGINE_CONV, "max_stride", OF(stride), "A convolution's stride is at most {}.",
     ON_HOST},
    {"int16-activations", NNK_ENGINE_CONV, "int16_activations", OF(int16_activations),
     "Activations cannot be 16-bit.", ON_HOST},
    {"int16-weights", NNK_ENGINE_CONV, "int16_weights", OF(int16_weights),
     "Weights cannot be 16-bit.", ON_HOST},
    {"int16-both", NNK_ENGINE_CONV, "int16_both", OF(int16_both),
     "Weights and activations cannot both be 16-bit.", ON_HOST},
    {"pool-height", NNK_ENGINE_POOL, "max_pool_height", OF(pool_height),
     "A pooling window is at most {} high.", IN_ROUNDS},
    {"pool-width", NNK_ENGINE_POOL, "max_pool_width", OF(pool_width),
     "A pooling window is at most {} wide.", IN_ROUNDS},
    {"pool-area", NNK_ENGINE_POOL, "max_pool_area", OF(pool_area),
     "A pooling window covers at most {} pixels.", IN_ROUNDS},
    {"pool-stride", NNK_ENGINE_POOL, "max_pool_stride", OF(pool_stride),
     "A pool's stride is at most {}.", ON_HOST},
    {"resample-taps", NNK_ENGINE_RESAMPLE, "max_resample_taps", OF(resample_taps),
     "A resize reads at most {} pixels along each axis.", ON_HOST},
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
  return target->has.is_npu && is_flag(rule) == (limit_of(rule, target) == 0);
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
