"""How torch's and numba's threads wait for each other. OpenMP reads this when it is loaded."""

import os


def brief_spinning() -> dict[str, str]:
    """For the environment. By default a thread spins for milliseconds, on the core that a displaced one needs."""
    return {} if os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} else {"GOMP_SPINCOUNT": "2000"}
