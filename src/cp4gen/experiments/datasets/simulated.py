"""Data that needs no file: Lorenz-63 ensemble forecasts and the paper's six point clouds.

The clouds are, bit for bit, those of scikit-learn's generators at `random_state=0`. They are
written out because importing scikit-learn takes longer than a whole cached experiment.
"""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

POINTS = 5000

LORENZ_STEP = 0.025
LORENZ_SPIN_UP = 20.0
LORENZ_LEAD = 1.0
LORENZ_ERROR = 1.0  # standard deviation of each coordinate of the starting point
_CHUNK = 4096  # states integrated together: they stay in the processor's cache


def s_curve() -> Array:
    """The first and last coordinates of `make_s_curve`."""
    t = 3 * np.pi * (np.random.RandomState(0).uniform(size=POINTS) - 0.5)
    return np.column_stack([np.sin(t), np.sign(t) * (np.cos(t) - 1)])


def spiral() -> Array:
    """The first and last coordinates of `make_swiss_roll`."""
    t = 1.5 * np.pi * (1 + 2 * np.random.RandomState(0).uniform(size=POINTS))
    return t[:, None] * _on_circle(t)


def circles() -> Array:
    """`make_circles` with factor 0.7."""
    outer = _on_circle(np.linspace(0, 2 * np.pi, POINTS // 2, endpoint=False))
    return np.random.RandomState(0).permutation(np.vstack([outer, 0.7 * outer]))


def moons() -> Array:
    """`make_moons` with noise 0.01."""
    random = np.random.RandomState(0)
    upper = _on_circle(np.linspace(0, np.pi, POINTS // 2))
    points = random.permutation(np.vstack([upper, 1 - upper - [0, 0.5]]))
    return points + random.normal(scale=0.01, size=points.shape)


def grid_of_gaussians() -> Array:
    """`make_blobs` on a 5 x 5 grid over [-1.5, 1.5]^2, x varying fastest."""
    side = np.linspace(-1.5, 1.5, 5)
    return _blobs(np.array([(x, y) for y in side for x in side]))


def ring_of_gaussians() -> Array:
    """`make_blobs` at 8 points of a circle of radius 1.5, from angle -pi."""
    return _blobs(1.5 * _on_circle(np.linspace(-np.pi, np.pi, 8, endpoint=False)))


def _on_circle(angles: Array) -> Array:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _blobs(centers: Array) -> Array:
    random = np.random.RandomState(0)
    return random.permutation(random.normal(centers.repeat(POINTS // len(centers), axis=0), 0.01))


def lorenz_starts(cases: int) -> Array:
    """(cases, 3) independent states on the Lorenz attractor: each has its own spin-up."""
    guesses = np.random.default_rng(0).normal((0, 0, 25), 5, size=(cases, 3))
    return advance_lorenz(guesses, LORENZ_SPIN_UP)


def lorenz_forecasts(starts: Array, members: int, seed: int) -> Array:
    """(cases, members, 2): x and z after the lead time, from perturbed copies of `starts`.

    The noise is drawn member by member, so a larger ensemble begins with the smaller one.
    """
    perturbed = np.random.default_rng(seed).normal(starts, LORENZ_ERROR, (members, *starts.shape))
    ends = advance_lorenz(perturbed.reshape(-1, 3), LORENZ_LEAD).reshape(perturbed.shape)
    return np.ascontiguousarray(ends[..., ::2].swapaxes(0, 1))


def advance_lorenz(states: Array, duration: float) -> Array:
    """Integrate (n, 3) states with the classical Runge-Kutta scheme.

    x' = 10 (y - x),   y' = x (28 - z) - y,   z' = x y - 8 z / 3
    """
    ends = np.empty_like(states)
    for first in range(0, len(states), _CHUNK):
        state = states[first : first + _CHUNK].T.copy()
        for _ in range(round(duration / LORENZ_STEP)):
            k1 = _velocity(state)
            k2 = _velocity(state + LORENZ_STEP / 2 * k1)
            k3 = _velocity(state + LORENZ_STEP / 2 * k2)
            k4 = _velocity(state + LORENZ_STEP * k3)
            state += LORENZ_STEP / 6 * (k1 + 2 * (k2 + k3) + k4)
        ends[first : first + _CHUNK] = state.T
    return ends


def _velocity(state: Array) -> Array:
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])
