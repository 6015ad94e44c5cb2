// Template: the table of rows/rows.h for the instruction set whose header was included first.
#pragma once

#include "kernels/rows/chain.h"
#include "kernels/rows/convert.h"
#include "kernels/rows/folds.h"
#include "kernels/rows/maxima.h"
#include "kernels/rows/mix.h"
#include "kernels/rows/moves.h"
#include "kernels/rows/sample.h"
#include "kernels/rows/scale.h"
#include "kernels/rows/steps.h"
#include "kernels/rows/transpose.h"

const nnk_row_kernels NNK_VECTOR_NAME(nnk_rows) = {
    .lanes = NNK_LANES,
    .steps = {STEPS(LIST_STEP)},
    .chain = run_chain,
    .decode = decode,
    .encode = encode,
    .all_finite = all_finite,
    .move = move,
    .pick = pick,
    .stream = stream,
    .stream_scaled = stream_scaled,
    .stream_end = stream_end,
    .transpose = transpose,
    .combine = combine,
    .blend = blend,
    .add_rounded = add_rounded,
    .maxima = small_maxima,
    .rank = rank_lanes,
    .mix = mix,
    .fold = fold_across,
    .fold_along = fold_along,
    .conclude = conclude,
    .sample = sample,
    .spread = spread,
    .slide = slide,
    .filter = filter,
};
