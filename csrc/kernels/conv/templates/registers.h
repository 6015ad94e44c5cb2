// Hints that keep a compiler's register allocation out of the way of the inner loops. Left to
// themselves, compilers reload an operand for each use, and work out every address of an unrolled
// loop beforehand, in more registers than there are. None of these emits an instruction.
#pragma once

// KEEP_IN_REGISTER makes a vector be loaded once, however often it is used. PIN does the same, and
// also stays in order with the other PINs.
#if NNK_BUILD_X86 && NNK_LANES > 1 && !defined(NNK_SIMDE)
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))
#define PIN(vector) __asm__ volatile("" : "+v"(vector))
#else
#define KEEP_IN_REGISTER(vector) (void)(vector)
#define PIN(vector) (void)(vector)
#endif

// The same pointer, which the compiler can no longer derive from any other.
NNK_INLINE const unsigned char *opaque(const unsigned char *pointer) {
  __asm__("" : "+r"(pointer));
  return pointer;
}

// What is read through the result is loaded here, and takes up no registers before.
NNK_INLINE const void *afresh(const void *pointer) {
  __asm__ volatile("" : "+r"(pointer));
  return pointer;
}
