"""The traversal of a `TreeEnsemble`."""

import numpy as np

from depstat.backend import FloatArray, IntArray
from depstat.measures.dcov_numba import compile_kernel


@compile_kernel
def sum_leaves(
    X: FloatArray, roots: IntArray, features: IntArray, thresholds: FloatArray, children: IntArray
) -> FloatArray:
    sums = np.zeros((len(X), roots.shape[1]))
    for i in range(len(X)):
        for iteration in range(roots.shape[0]):
            for output in range(roots.shape[1]):
                node = roots[iteration, output]
                while features[node] >= 0:
                    node = children[node, int(X[i, features[node]] > thresholds[node])]
                sums[i, output] += thresholds[node]
    return sums
