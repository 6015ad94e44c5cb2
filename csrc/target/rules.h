// The limits of an NPU's engines. Placement, `check`, the simulator and the manual all read these.
#pragma once

#include "target/target.h"

typedef enum nnk_engine {
  NNK_ENGINE_CONV,
  NNK_ENGINE_POOL,
  NNK_ENGINE_ELEMENTWISE,
  NNK_ENGINE_RESAMPLE,
  NNK_ENGINE_DMA,
  NNK_ENGINE_HOST,
  NNK_ENGINE_COUNT,
} nnk_engine;

const char *nnk_engine_name(nnk_engine engine);

// What one command asks of its engine. Members that do not apply are 0.
typedef struct nnk_demand {
  int64_t kernel_height, kernel_area, stride;
  int64_t pool_height, pool_width, pool_area, pool_stride;
  int64_t resample_taps;
  int64_t int16_activations, int16_weights, int16_both;
} nnk_demand;

typedef struct nnk_rule {
  const char *name;  // "pool-area"
  nnk_engine engine;
  const char *figure;    // the limit
  size_t demand;         // the offset, in nnk_demand, of what it limits
  const char *sentence;  // "{}" stands for the limit
  const char *beyond;    // what nnkit does past the limit
} nnk_rule;

const nnk_rule *nnk_rule_at(size_t index);  // NULL past the last
bool nnk_rule_applies(const nnk_rule *rule, const nnk_target *target);
// The first rule that `demand` breaks, or NULL.
const nnk_rule *nnk_broken_rule(const nnk_target *target, const nnk_demand *demand);

typedef struct nnk_sentence {
  char text[256];
} nnk_sentence;

// The rule's sentence with the target's limit in it and, if `demand` is given, what that asks for.
nnk_sentence nnk_rule_sentence(const nnk_rule *rule, const nnk_target *target,
                               const nnk_demand *demand);
