// The vector layer: a kernel is written once, as a template over the names below, and compiled for
// each instruction set by a file such as
//
//   #include "kernels/x86/avx2.h"
//   #if NNK_BUILD_X86
//   #include "kernels/rows/template.h"  // defines NNK_VECTOR_NAME(nnk_rows)
//   #endif
//
// No file needs compiler flags of its own: each function of a template is declared NNK_KERNEL or
// NNK_INLINE, which carry the target. On another architecture the file compiles to nothing.
//
// An instruction set's header defines
//   NNK_LANES, NNK_VECTOR_REGISTERS  32-bit lanes in a vector; vectors that fit in registers
//   NNK_VECTOR_NAME(name)            name_avx2, ...
//   vf32, vi32, vu32                 vectors, with C's arithmetic and bit operators; in scalar/,
//                                    plain float and integers, so templates do not subscript them
//   vf_madd(a, b, c)                 a * b + c, fused where that is faster: the only function here
//                                    whose bits depend on the instruction set
//   vf_min(a, b), vf_max(a, b)       a < b ? a : b and a > b ? a : b, so b if either is NaN
//   vi_min, vi_max, vf_sqrt
//   vf_select(mask, a, b)            mask ? a : b; a mask's lanes are 0 or -1
//   vi_any(mask)
//   vf_round(a)                      to the nearest vi32, ties to even, for |a| <= 2^22
//   vi_load_u8, _i8, _i16, _u16      NNK_LANES narrow integers, widened
//   vi_store_u8, _i16                saturating
//   vi_store_u8x4(to, a, b, c, d)    the same for four vectors in a row, and faster
//   vf_load_part, vf_store_part, vi_load_u8_part, vi_store_u8_part, vi_load_i16_part,
//   vi_store_i16_part                the first `count` lanes, 1 to NNK_LANES; others load as 0
//   vf64, vf_widen(a, half), vf_narrow(halves)
//                                    doubles: a vf32 becomes NNK_HALVES vectors of them, and back
//   vf_stream(to, a), vf_stream_end  a store, aligned to the vector, that may bypass the cache
//   NNK_HAS_ROUNDING                 optional, with vf_nearest, vf_nearest_f16 and
//   vf_f16_toward_zero
//                                    (for |a| <= 65504), which rows/elementary.h otherwise writes
//   NNK_HAS_SCALING                  optional, with vf_scale(a, n), which is a * 2^n
//   NNK_HAS_PERMUTE                  optional at 16 lanes, with vi_permute(a, b, index), which
//   picks
//                                    from the lanes of both; vi_permute_one(a, index); and
//                                    vi_lanes(), 0 to 15
// and kernels/vector/lanes.h adds what is the same everywhere. Floats are aligned as floats and
// integers need no alignment. Nothing touches a byte outside the lanes it was asked for.
//
// With NNK_SIMDE defined, the AVX-VNNI and AVX-512 kernels are built through SIMDe and count as
// available on any CPU with AVX2. That is for testing them.
#pragma once

#include <string.h>

#include "kernels/isa.h"

#if defined(__x86_64__)
#define NNK_BUILD_X86 1
#else
#define NNK_BUILD_X86 0
#endif

#if defined(__aarch64__)
#define NNK_BUILD_NEON 1
#else
#define NNK_BUILD_NEON 0
#endif

#if defined(__riscv) && __riscv_xlen == 64 && defined(__clang__) && __clang_major__ >= 19
#define NNK_BUILD_RVV 1
#else
#define NNK_BUILD_RVV 0
#endif

// NNK_TARGET is the attribute that an instruction set's header defines.
#define NNK_KERNEL static NNK_TARGET
// Unoptimised builds would keep every dead branch, and those for testing would take minutes.
#if defined(__OPTIMIZE__) && !defined(NNK_SIMDE) && !defined(NNK_SANITIZED)
#define NNK_INLINE static inline __attribute__((always_inline, unused)) NNK_TARGET
#define NNK_UNROLL _Pragma("GCC unroll 32")  // before a loop with a small constant count
#else
#define NNK_INLINE static inline __attribute__((unused)) NNK_TARGET
#define NNK_UNROLL
#endif
