"""The arrays that are not among the layers to run. Each must be shown to be no part of the output, or be refused."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from qff.errors import QffError
from qff.importers.options import ImportOptions
from qff.importers.readers import bare_names
from qff.importers.readers.bare_names import Module, dotted, is_under, some

# A policy's spread and the weight of its entropy, which no chosen layer's output depends on.
_OF_EXPLORATION = re.compile(r"(.*\.|actor_|action_|policy_)?log_?std|log_alpha|log_ent_coef")


def refuse_leftovers(
    found: Sequence[Module], chosen: Sequence[Module], strays: Mapping[str, Any], options: ImportOptions
) -> None:
    others = [module for module in found if module not in chosen]
    layers = [module for module in others if bare_names.is_dense(module)]

    def is_in_another_branch(key: str) -> bool:
        """Such as a critic: a part with dense layers of its own, and none that is run."""
        owners = accumulate(dotted(key).split(".")[:-1], lambda outer, inner: f"{outer}.{inner}")
        branch = next((name for name in owners if not any(is_under(module.name, name) for module in chosen)), None)
        return branch is not None and any(is_under(module.name, branch) for module in layers)

    given = [key for key, array in strays.items() if _is_given(array, options)]
    counts = [re.sub(r"[^./]*$", "count", key, count=1) for key in given]  # Of the rows that a normaliser has seen.
    unplaced = [
        key
        for key in strays
        if not (
            key in given + counts or is_in_another_branch(key) or (options.output and _OF_EXPLORATION.fullmatch(key))
        )
    ]
    for module in others:
        if _is_amid(module, chosen) if module in layers else not is_in_another_branch(module.keys[0]):
            raise _refusal(_what_it_is(module))
    if unplaced:
        raise _refusal(f"the file also holds {some(unplaced)}, which qff cannot place")


def _is_amid(layer: Module, chosen: Sequence[Module]) -> bool:
    """Whether a layer that is not run lies between two that are in a Sequential, or shares a module with one."""
    if layer.position:
        container, index = layer.position
        indices = [module.position[1] for module in chosen if module.position and module.position[0] == container]
        return bool(indices) and min(indices) < index < max(indices)
    return any(is_under(layer.name, module.name) for module in chosen)


def _is_given(array: Any, options: ImportOptions) -> bool:
    """Whether an option holds an array's numbers, or for a variance their roots."""
    if array is None or array.dtype.kind not in "iuf":
        return False
    given = (options.input_mean, options.input_std, options.output_scale, options.output_offset)
    candidates = [np.ravel(np.asarray(numbers, np.float64)) for numbers in given if numbers is not None]
    if options.input_std is not None:
        candidates.append(np.ravel(np.asarray(options.input_std, np.float64)) ** 2)
    return any(
        len(numbers) in (1, array.size) and np.allclose(array.ravel(), numbers, 1e-3, 0) for numbers in candidates
    )


def _what_it_is(module: Module) -> str:
    try:
        bare_names.check(module)
    except QffError as error:
        return str(error)
    kind = "batch normalisation" if module.is_norm else "layer"
    return f"--output leaves out the {kind} {module.name!r}; if the output uses it, list it there in its place"


def _refusal(problem: str) -> QffError:
    return QffError(
        f"{problem}. Bare weights do not show what the model does with that, and an export of the whole model (.onnx, "
        ".keras) does. A normaliser's numbers may go in --input-mean and --input-std. For arrays that play no part in "
        'the output, see "Bare weights" in docs/models.md'
    )
