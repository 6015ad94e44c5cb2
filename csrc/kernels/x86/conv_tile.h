// The full tile of sums on 256-bit vectors: 6 pixels by 2 vectors, which takes all 16 registers.
// It is assembly because compilers then spill a sum, or shuffle them all, after any change nearby.
#pragma once

#include "kernels/conv/microkernels.h"

// Operands 0 to 11 are the sums. `dot(left, right)` adds an input in ymm14, times the weights in
// ymm12 and ymm13, to two of them. It may overwrite ymm14 and ymm15.
// clang-format off
#define TILE_PIXEL(dot, at, from, left, right)                 \
  "vbroadcastss " #at "*4(%[" #from "],%[first]), %%ymm14\n\t" \
  dot("%" #left, "%" #right)

#define TILE_ITERATION(dot, fetch, at)                                   \
  fetch                                                             \
  "vmovups " #at "*64(%[weights]), %%ymm12\n\t"                     \
  "vmovups " #at "*64+32(%[weights]), %%ymm13\n\t"                  \
  TILE_PIXEL(dot, at, p0, 0, 1) TILE_PIXEL(dot, at, p1, 2, 3)       \
  TILE_PIXEL(dot, at, p2, 4, 5) TILE_PIXEL(dot, at, p3, 6, 7)       \
  TILE_PIXEL(dot, at, p4, 8, 9) TILE_PIXEL(dot, at, p5, 10, 11)

// Turns of `count` iterations, until the offsets reach `end`.
#define TILE_LOOP(iterations, count, end)      \
  "cmp %[" #end "], %[offset]\n\t"        \
  "je 2f\n"                               \
  "1:\n\t"                                \
  "movslq (%[offset]), %[first]\n\t"      \
  iterations                                   \
  "add $" #count "*64, %[weights]\n\t"    \
  "add $" #count "*4, %[offset]\n\t"      \
  "cmp %[" #end "], %[offset]\n\t"        \
  "jne 1b\n"                              \
  "2:\n\t"

#define TILE_START(left, right) "vmovaps %0, %" #left "\n\tvmovaps %1, %" #right "\n\t"

// Single iterations, and then bundles, which take an eighth fewer instructions.
#define TILE_ASSEMBLY(dot, fetch)                                                               \
  __asm__ volatile(                                                                             \
      "vmovups (%[first]), %0\n\t"                                                              \
      "vmovups 32(%[first]), %1\n\t"                                                            \
      TILE_START(2, 3) TILE_START(4, 5) TILE_START(6, 7) TILE_START(8, 9) TILE_START(10, 11)    \
      TILE_LOOP(TILE_ITERATION(dot, fetch, 0), 1, bundles)                                           \
      TILE_LOOP(TILE_ITERATION(dot, fetch, 0) TILE_ITERATION(dot, fetch, 1)                               \
                TILE_ITERATION(dot, fetch, 2) TILE_ITERATION(dot, fetch, 3), 4, end)                      \
      : "=&x"(s0), "=&x"(s1), "=&x"(s2), "=&x"(s3), "=&x"(s4), "=&x"(s5), "=&x"(s6), "=&x"(s7), \
        "=&x"(s8), "=&x"(s9), "=&x"(s10), "=&x"(s11), [first] "+&r"(bias),                      \
        [weights] "+&r"(weights), [offset] "+&r"(offset), [next] "+&r"(next)                    \
      : [p0] "r"(from[0]), [p1] "r"(from[1]), [p2] "r"(from[2]), [p3] "r"(from[3]),             \
        [p4] "r"(from[4]), [p5] "r"(from[5]), [bundles] "rm"(bundles), [end] "rm"(end),         \
        [pace] "rm"(pace)                                                                       \
      : "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory")
// clang-format on

#define TILE_FETCH "prefetcht1 (%[next])\n\tadd %[pace], %[next]\n\t"

// Defines what the template's `sum_tile` does, for the full tile.
#define DEFINE_FULL_TILE(name, type, dot)                                                   \
  NNK_INLINE void name(type *sums, const unsigned char *const *from, const void *bias,      \
                       const unsigned char *weights, nnk_iterations iterations,             \
                       nnk_fetcher *fetch) {                                                \
    const int32_t *offset = iterations.offsets, *bundles = offset + iterations.singles;     \
    const int32_t *end = offset + iterations.count;                                         \
    uintptr_t next = fetch ? fetch->next : 0;                                               \
    ptrdiff_t pace = fetch ? fetch->pace : 0;                                               \
    type s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11;                                  \
    if (fetch) {                                                                            \
      TILE_ASSEMBLY(dot, TILE_FETCH);                                                       \
      fetch->next = next;                                                                   \
    } else {                                                                                \
      TILE_ASSEMBLY(dot, "");                                                               \
    }                                                                                       \
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3, sums[4] = s4, sums[5] = s5;     \
    sums[6] = s6, sums[7] = s7, sums[8] = s8, sums[9] = s9, sums[10] = s10, sums[11] = s11; \
  }

#define OWN_FULL_TILES
#define TILE_DOT(instruction, left, right) \
  instruction " %%ymm12, %%ymm14, " left "\n\t" instruction " %%ymm13, %%ymm14, " right "\n\t"
#define TILE_FMA(left, right) TILE_DOT("vfmadd231ps", left, right)
DEFINE_FULL_TILE(full_tile_reals, vf32, TILE_FMA)
