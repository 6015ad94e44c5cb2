// This asks the CPU itself. __builtin_cpu_supports needs a table that the compiler's own library
// fills in, which zig's does not do, and old compilers lack the names of new extensions.
#include "kernels/x86/cpu.h"

#include "kernels/vector/vector.h"

#if NNK_BUILD_X86
#include <cpuid.h>
#include <stdatomic.h>

#define BIT(n) (1U << (n))

typedef struct registers {
  unsigned eax, ebx, ecx, edx;
} registers;

static registers cpuid(unsigned leaf, unsigned subleaf) {  // all zero for a leaf that it lacks
  registers r = {0};
  __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
  return r;
}

// Which registers the system keeps when it switches threads. The instruction needs OSXSAVE.
static unsigned saved_registers(void) {
  unsigned low = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// A bit for each nnk_isa.
static unsigned find_usable(void) {
  const unsigned fma = BIT(12), osxsave = BIT(27), avx = BIT(28), f16c = BIT(29);
  const unsigned avx2 = BIT(5), f = BIT(16), dq = BIT(17), bw = BIT(30), vl = BIT(31);
  const unsigned avx512_vnni = BIT(11), avx_vnni = BIT(4);
  const unsigned ymm = BIT(1) | BIT(2), zmm = BIT(5) | BIT(6) | BIT(7);

  unsigned usable = BIT(NNK_ISA_SCALAR);
  if (!has_all(cpuid(1, 0).ecx, fma | osxsave | avx | f16c)) return usable;
  unsigned saved = saved_registers();
  registers extended = cpuid(7, 0);
  if (!has_all(saved, ymm) || !has_all(extended.ebx, avx2)) return usable;
  usable |= BIT(NNK_ISA_AVX2);
  unsigned last_subleaf = extended.eax;
  if (last_subleaf >= 1 && has_all(cpuid(7, 1).eax, avx_vnni)) usable |= BIT(NNK_ISA_AVX_VNNI);
  if (has_all(saved, zmm) && has_all(extended.ebx, f | dq | bw | vl) &&
      has_all(extended.ecx, avx512_vnni))
    usable |= BIT(NNK_ISA_AVX512);
  return usable;
}

#define AMD BIT(31)

static unsigned traits(void) {
  static atomic_uint kept;  // as asking takes tens of microseconds in a virtual machine
  if (!kept) kept = find_usable() | (cpuid(0, 0).ebx == signature_AMD_ebx ? AMD : 0);
  return kept;
}

bool nnk_x86_is_amd(void) { return has_all(traits(), AMD); }

bool nnk_x86_has(nnk_isa isa) {
#ifdef NNK_SIMDE
  isa = NNK_ISA_AVX2;  // which emulates the others
#endif
  return has_all(traits(), BIT(isa));
}
#endif
