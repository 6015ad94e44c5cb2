#include "kernels/isa.h"

#include "base/os.h"
#include "kernels/vector.h"

#if NNK_BUILD_X86
#include <cpuid.h>
#endif

// A cap allows the sets of its level and below, so one from another architecture is harmless.
static const struct {
  const char *name;
  int level;
} ISAS[NNK_ISA_COUNT] = {
    [NNK_ISA_SCALAR] = {"scalar", 0},    [NNK_ISA_AVX2] = {"avx2", 1},
    [NNK_ISA_AVX_VNNI] = {"avxvnni", 2}, [NNK_ISA_AVX512] = {"avx512", 3},
    [NNK_ISA_NEON] = {"neon", 1},        [NNK_ISA_NEON_DOT] = {"neondot", 2},
    [NNK_ISA_RVV] = {"rvv", 1},
};

const char *nnk_isa_name(nnk_isa isa) {
  return (unsigned)isa < NNK_ISA_COUNT ? ISAS[isa].name : "unknown";
}

#if NNK_BUILD_X86
// Every CPU with AVX2 and FMA has F16C. The builtin also checks that the system saves the
// registers.
static bool cpu_has(nnk_isa isa) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return false;
#ifdef NNK_SIMDE
  if (isa == NNK_ISA_AVX_VNNI || isa == NNK_ISA_AVX512) return true;
#endif
  if (isa == NNK_ISA_AVX_VNNI) {
#if __GNUC__ >= 11  // cached, where asking the CPU takes tens of microseconds in a virtual machine
    return __builtin_cpu_supports("avxvnni");
#else
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & 1U << 4);
#endif
  }
  if (isa == NNK_ISA_AVX512)
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
  return isa == NNK_ISA_AVX2;
}
#elif NNK_BUILD_NEON
static bool cpu_has(nnk_isa isa) {
#if defined(__ARM_FEATURE_DOTPROD)
  if (isa == NNK_ISA_NEON_DOT) return true;
#elif defined(__linux__)
  if (isa == NNK_ISA_NEON_DOT) return nnk_os_cpu_features() & 1U << 20;
#endif
  return isa == NNK_ISA_NEON;
}
#elif NNK_BUILD_RVV && defined(__riscv_v)
static bool cpu_has(nnk_isa isa) { return isa == NNK_ISA_RVV; }
#elif NNK_BUILD_RVV && defined(__linux__)
static bool cpu_has(nnk_isa isa) {
  return isa == NNK_ISA_RVV && (nnk_os_cpu_features() & 1UL << ('V' - 'A'));
}
#else
static bool cpu_has(nnk_isa isa) { return isa == NNK_ISA_SCALAR; }
#endif

bool nnk_isa_available(nnk_isa isa) { return isa == NNK_ISA_SCALAR || cpu_has(isa); }

static nnk_status find_cap(const nnk_env *env, int *level, nnk_diag *diag) {
  nnk_env options;
  NNK_TRY(NNK_READ_OPTIONS(nnk_env, &options, env, diag));
  const char *name = options.isa ? options.isa : nnk_os_variable("NNKIT_ISA");
  *level = NNK_ISA_COUNT;
  if (!name || !*name) return NNK_OK;
  for (int i = 0; i < NNK_ISA_COUNT; i++) {
    if (strcmp(name, ISAS[i].name) != 0) continue;
    *level = ISAS[i].level;
    return NNK_OK;
  }
  return nnk_fail(diag, NNK_BAD_INPUT,
                  "%s is '%s', which names no instruction set; use scalar, avx2, avxvnni, avx512, "
                  "neon, neondot or rvv",
                  options.isa ? "the option isa" : "NNKIT_ISA", name);
}

nnk_status nnk_isa_choose(const nnk_env *env, nnk_isa *isa, nnk_diag *diag) {
  int cap = 0;
  NNK_TRY(find_cap(env, &cap, diag));
  int best = NNK_ISA_COUNT - 1;
  while (best > 0 && (ISAS[best].level > cap || !nnk_isa_available((nnk_isa)best))) best--;
  *isa = (nnk_isa)best;
  return NNK_OK;
}
