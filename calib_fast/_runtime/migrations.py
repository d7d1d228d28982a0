"""How the pickled state of each class changes from one format to the next."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT_1_MODULES = (
    "ar1",
    "coverage",
    "diagnostics",
    "embedding.result",
    "likelihood.custom",
    "likelihood.families",
    "misfit",
    "selection",
    "selection.result",
)
"""Format 1 names each class by the module that then defined it."""

type State = dict[str, Any]


def _migrate_labels(state: State) -> State:
    coordinates, dimensions, _ = state["labels"] or ((), (), None)
    axes = dict(enumerate(zip(coordinates, dimensions, strict=True)))
    return state | {"labels": {"axes": axes, "unit": None}}


def _migrate_likelihood(state: State) -> State:
    return state | {"parameters": {"dof": np.full((1, 1), state["dof"])} if state["dof"] else {}}


def _migrate_embedding(state: State) -> State:
    matrix = dict(state["matrix"])
    if state["kind"] == "kernel":
        matrix = _migrate_labels(matrix)
    else:
        fields = zip(("values", "size", "peak", "labels"), matrix["distances"], strict=True)
        matrix["distances"] = _migrate_labels(dict(fields))
    if state["kind"] == "landmarks":
        matrix["metric"] = _migrate_labels(matrix["metric"])
        matrix |= {"weights": np.ones(len(matrix["landmarks"])), "member_names": None}
    return state | {"matrix": matrix, "origin": np.zeros(len(state["values"]))}


def _migrate_selection(state: State) -> State:
    return state | {"_sizes": np.bincount(state["labels"] + 1)[1:], "_member_names": None}


def _migrate_coverage(state: State) -> State:
    return state | {"output_p_values": np.empty(0), "_output_names": None}


def _migrate_diagnosis(state: State) -> State:
    bias = np.full(len(state["autocorrelation"]), np.nan)
    return state | {"bias": bias, "bias_p_value": math.nan}


MIGRATIONS: dict[int, dict[str, Callable[[State], State]]] = {
    1: {
        "Score": _migrate_labels,
        "Likelihood": _migrate_likelihood,
        "Embedding": _migrate_embedding,
        "Selection": _migrate_selection,
        "Coverage": _migrate_coverage,
        "Diagnosis": _migrate_diagnosis,
    }
}
"""By the format that they read, and the name of a class or of its base."""
