"""One rainfall-runoff model, for one θ, for a block of them, and in JAX."""

import numba
import numpy as np

BOUNDS = {"capacity": (50, 500), "split": (0, 1), "quick_rate": (0.1, 0.9), "slow_rate": (0, 0.1)}
TRUTH, SIGMA = np.array([200, 0.6, 0.4, 0.02]), 0.3


def make_weather(day_count):
    rng = np.random.default_rng(0)
    rain = rng.exponential(8, day_count) * (rng.random(day_count) < 0.4)
    return rain, 2 + 1.5 * np.sin(np.arange(day_count) * 2 * np.pi / 365)


def advance_stores(capacity, split, quick_rate, slow_rate, soil, quick, slow, rain, evaporation):
    """A soil store that drains through a quick and a slow reservoir."""
    wetness = soil / capacity
    excess = rain * wetness * wetness
    quick, slow = quick + split * excess, slow + (1 - split) * excess
    flow = quick_rate * quick + slow_rate * slow
    soil = soil + rain - excess - evaporation * wetness
    return soil, quick * (1 - quick_rate), slow * (1 - slow_rate), flow


advance = numba.njit(error_model="numpy", inline="always")(advance_stores)


@numba.njit(error_model="numpy")
def run_member(theta, rain, evaporation):
    capacity, split, quick_rate, slow_rate = theta
    soil, quick, slow, flow = capacity / 2, 0.0, 0.0, np.empty(len(rain))
    for day in range(len(rain)):
        soil, quick, slow, flow[day] = advance(
            capacity, split, quick_rate, slow_rate, soil, quick, slow, rain[day], evaporation[day]
        )
    return flow


@numba.njit(error_model="numpy")
def run_block(thetas, rain, evaporation):
    count, p = len(thetas), thetas.T.copy()
    soil, quick, slow = p[0] / 2, np.zeros(count), np.zeros(count)
    flow = np.empty((len(rain), count))
    for day in range(len(rain)):
        r, e = rain[day], evaporation[day]
        for k in range(count):
            soil[k], quick[k], slow[k], flow[day, k] = advance(
                p[0, k], p[1, k], p[2, k], p[3, k], soil[k], quick[k], slow[k], r, e
            )
    return flow.T


def make_jax_log_likelihood(rain, evaporation, observed, constant):
    """Of a batch. The sum of squares is carried through the scan, so no prediction is kept."""
    import jax  # its threads would disturb the cases that fork

    jax.config.update("jax_enable_x64", True)
    series = tuple(map(jax.numpy.asarray, (rain, evaporation, observed)))
    low, high = np.array(list(BOUNDS.values())).T

    def compute_value(theta):
        def step(state, day):
            *stores, flow = advance_stores(*theta, *state[:3], *day[:2])
            return (*stores, state[3] + (day[2] - flow) ** 2), None

        squares = jax.lax.scan(step, (theta[0] / 2, 0.0, 0.0, 0.0), series)[0][3]
        is_inside = ((low <= theta) & (theta <= high)).all()
        return jax.numpy.where(is_inside, constant - 0.5 * squares / SIGMA**2, -np.inf)

    compute_values = jax.jit(jax.vmap(compute_value))
    return lambda thetas: np.asarray(compute_values(thetas))
