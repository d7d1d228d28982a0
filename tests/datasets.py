"""Readers and models for the public data. The README credits its makers."""

import re
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.integrate import quad


def _rational(b, x):
    return np.polyval(b[3::-1], x) / np.polyval([*b[:3:-1], 1], x)


def _enso(b, x):
    cycles = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in cycles)


def _gauss(b, x):
    return b[0] * exp(-b[1] * x) + sum(
        a * exp(-((x - m) ** 2) / w**2) for a, m, w in (b[2:5], b[5:])
    )


NIST_MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut2": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "ENSO": _enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": _gauss,
    "Hahn1": _rational,
    "Lanczos3": lambda b, x: sum(a * exp(-k * x) for a, k in np.reshape(b, (3, 2))),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Thurber": _rational,
}


class Regression(NamedTuple):
    y: np.ndarray
    x: np.ndarray
    start: np.ndarray
    """The second of NIST's two."""
    parameters: np.ndarray
    deviations: np.ndarray
    sum_of_squares: float


def read_nist(data, name):
    path = data / "nist" / f"{name}.dat"
    text = path.read_text()
    rows = [row.split() for row in re.findall(r"^\s+b\d+ =(.*)", text, re.MULTILINE)]
    squares = float(re.search(r"Residual Sum of Squares:\s+(\S+)", text)[1])
    return Regression(*np.loadtxt(path, skiprows=60).T, *np.array(rows, float).T[1:], squares)


def read_pantheon(data):
    """Magnitudes, their covariance, and the flat ΛCDM model of them."""
    z, magnitudes, errors = np.loadtxt(data / "pantheon/lcparam_DS17f.txt", usecols=(1, 4, 5)).T
    systematic = np.loadtxt(data / "pantheon/sys_DS17f.txt", skiprows=1).reshape(40, 40)

    def model(theta):
        matter, offset = theta
        comoving = [
            quad(lambda t: (matter * (1 + t) ** 3 + 1 - matter) ** -0.5, 0, end)[0] for end in z
        ]
        return 5 * np.log10((1 + z) * comoving) + offset

    return magnitudes, systematic + np.diag(errors**2), model


def read_hymod(data):
    """Rain, evaporation and discharge."""
    return np.loadtxt(
        data / "hymod/hymod_input.csv", delimiter=";", skiprows=1, usecols=(1, 2, 3)
    ).T


def read_eurodist(data):
    return np.loadtxt(data / "eurodist/eurodist.csv", delimiter=",", skiprows=1)


def read_libya(data):
    with np.load(data / "libya/libya.npz") as archive:
        return dict(archive)


def read_flume(data):
    with np.load(data / "flume/flume_images.npz") as archive:
        return archive["images"]
