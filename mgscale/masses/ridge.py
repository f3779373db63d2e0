"""Output weights in closed form (Eq. 6): primal for a tall B, dual for a wide one."""

import numpy as np


def solve(design: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    """Weights [columns, outputs] for one ridge. Zero gives the Moore-Penrose solution."""
    rows, columns = design.shape
    if ridge == 0:
        return np.linalg.lstsq(design, targets, rcond=np.sqrt(_noise_floor(min(rows, columns))))[0]
    if columns <= rows:
        return np.linalg.solve(design.T @ design + ridge * np.eye(columns), design.T @ targets)
    # The paper prints BᵀB here, which has the wrong shape.
    return design.T @ np.linalg.solve(design @ design.T + ridge * np.eye(rows), targets)


def solve_path(gram: np.ndarray, right: np.ndarray, ridges: np.ndarray) -> np.ndarray:
    """(gram + ridge I)⁺ right, one column for each ridge, from a single factorisation."""
    values, vectors = np.linalg.eigh(gram)
    shifted = values[:, None] + ridges
    noise = (ridges == 0) & (shifted <= _noise_floor(len(values)) * values[-1]) | (shifted <= 0)
    return vectors @ ((right @ vectors)[:, None] / np.where(noise, np.inf, shifted))


def _noise_floor(size: int) -> float:
    """Eigenvalues of a Gram matrix below this share of the largest are rounding error."""
    return size * float(np.finfo(np.float64).eps)
