"""The score kernel. Calibration and membership both run it, so a tie is always inside."""

import numpy as np

from cp4gen.core.compiled import kernel


@kernel
def score_points(
    centers: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
    points: np.ndarray,
    scores: np.ndarray,
) -> None:
    n, components, d = centers.shape
    shared = factors.shape[1] == 1
    whitened = np.empty(d)
    for case in range(n):
        for point in range(points.shape[1]):
            best = np.inf
            for k in range(components):
                shape = 0 if shared else k
                score = offsets[case, k]
                for i in range(d):
                    if not score < best:
                        break
                    residual = points[case, point, i] - centers[case, k, i]
                    for j in range(i):
                        residual -= factors[case, shape, i, j] * whitened[j]
                    whitened[i] = residual / factors[case, shape, i, i]
                    score += 0.5 * whitened[i] * whitened[i]
                if score < best:
                    best = score
            scores[case, point] = best
