"""The sum of pairwise overlaps and its gradients, in one Triton kernel."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_ENTRIES = 1024
PROGRAM_COUNT = 2048  # enough to occupy every multiprocessor of a large GPU


@triton.jit
def _accumulate_partition(
    mean: tl.tensor,
    variance: tl.tensor,
    log_normalizer: tl.tensor,
    groups: tl.tensor,
    within_weights: tl.tensor,
    row_weights: tl.tensor,
    partial_sums: tl.tensor,
    row_count: tl.tensor,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    block_size: tl.constexpr,
) -> None:
    """Pair one block of rows i with one partition of the rows j.

    `partial_sums` is (partitions, n, 2 * width + 1): the gradients, and then the sum. Each program
    writes its own part, with no atomic operations, so the result is deterministic.
    """
    rows = tl.program_id(0) * block_size + tl.arange(0, block_size)
    dimensions = tl.arange(0, padded_width)
    has_row, has_dimension = rows < row_count, dimensions < width
    has_entry = has_row[:, None] & has_dimension[None, :]
    offsets = rows[:, None] * width + dimensions[None, :]
    # A padded dimension has a difference of 0 and a total variance of 1, so it adds nothing.
    mean_i = tl.load(mean + offsets, has_entry, 0.0)
    variance_i = tl.load(variance + offsets, has_entry, 0.5)
    group_i = tl.load(groups + rows, has_row, 0)
    within_weight_i = tl.load(within_weights + rows, has_row, 0.0)
    row_weight_i = tl.load(row_weights + rows, has_row, 0.0)
    offset = tl.load(log_normalizer)
    total = tl.zeros_like(row_weight_i)
    mean_gradient, variance_gradient = tl.zeros_like(mean_i), tl.zeros_like(mean_i)
    j = tl.program_id(1)
    while j < row_count:
        mean_j = tl.load(mean + j * width + dimensions, has_dimension, 0.0)
        variance_j = tl.load(variance + j * width + dimensions, has_dimension, 0.5)
        variances = variance_i + variance_j[None, :]
        precisions = 1 / variances
        differences = mean_i - mean_j[None, :]
        slopes = differences * precisions
        exponents = -tl.sum(differences * slopes + tl.log(variances), 1) / 2 - offset
        weights = tl.where(group_i == tl.load(groups + j), within_weight_i, 0.0)
        weights -= row_weight_i + tl.load(row_weights + j)
        terms = weights * tl.exp(tl.where(has_row & (rows != j), exponents, float("-inf")))
        total += terms
        mean_gradient -= terms[:, None] * slopes
        variance_gradient += terms[:, None] * (slopes * slopes - precisions)
        j += tl.num_programs(1)
    outputs = partial_sums + (tl.program_id(1) * row_count + rows) * (2 * width + 1)
    tl.store(outputs[:, None] + dimensions[None, :], mean_gradient, has_entry)
    tl.store(outputs[:, None] + width + dimensions[None, :], variance_gradient / 2, has_entry)
    tl.store(outputs + 2 * width, total / 2, has_row)  # each pair is visited in both orders


def accumulate_overlaps(
    mean: Tensor, variance: Tensor, log_scale: Tensor, *weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sum, and its gradients with respect to the (n, d) means and variances."""
    row_count, width = mean.shape
    padded_width = triton.next_power_of_2(width)
    block_size = max(1, min(128, TILE_ENTRIES // padded_width))
    block_count = triton.cdiv(row_count, block_size)
    partition_count = max(1, min(PROGRAM_COUNT // block_count, row_count // 16))
    partial_sums = mean.new_empty(partition_count, row_count, 2 * width + 1)
    log_normalizer = log_scale + width / 2 * math.log(2 * math.pi)
    inputs = [tensor.contiguous() for tensor in (mean, variance, log_normalizer, *weights)]
    with torch.cuda.device_of(mean):
        _accumulate_partition[block_count, partition_count](
            *inputs, partial_sums, row_count, width, padded_width, block_size
        )
    mean_gradient, variance_gradient, totals = partial_sums.sum(0).split([width, width, 1], 1)
    return totals.sum(), mean_gradient, variance_gradient
