#include "kernels/x86/avx2.h"

#if NNK_BUILD_X86
#include "kernels/x86/conv_256.h"

#define WORD_CYCLES 0.68

// One statement, so that the compiler cannot gather several products and run out of registers.
NNK_INLINE vi32 dot_words(vi32 sums, vi32 a, vi32 b) {
  vi32 products;
  __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0"
          : "+x"(sums), "=&x"(products)
          : "xm"(a), "x"(b));
  return sums;
}

#include "kernels/conv/template.h"
#endif
