"""A network from named arrays. Whatever their names and shapes leave open is asked for, never guessed."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise, permutations
from typing import Any

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.options import ImportOptions, activate_as_typed, listed
from qff.importers.readers import bare_names
from qff.importers.readers.bare_leftovers import refuse_leftovers
from qff.importers.readers.bare_names import Module, dotted, is_under, some
from qff.importers.record.graph import ModelOutput
from qff.importers.record.tensor import Tensor

_LAYOUTS = ("out-in", "in-out")
_MAX_FAMILIES = 6
_NORM = re.compile(r"\s*(?:bn|batch_?norm)(?::([\d.]+(?:e-\d+)?))?\s*", re.IGNORECASE)
_TORCH_EPSILON, _KERAS_EPSILON = 1e-5, 1e-3


def model_outputs(arrays: Mapping[str, Any], options: ImportOptions, usual_layout: str | None) -> list[ModelOutput]:
    """``usual_layout`` is the one that the file's format settles, if any."""
    entries = [entry.replace("/", ".").strip(".") for entry in listed(options.output) or ()]
    prefixes = [entry for entry in entries if not entry.startswith("-")]
    left_out = [entry[1:] for entry in entries if entry.startswith("-")]
    kept = {key: array for key, array in arrays.items() if not any(is_under(dotted(key), name) for name in left_out)}
    found, strays = bare_names.modules(kept)
    if not found:
        raise QffError(f"no array is named like a layer's weights (W0, fc1.weight, ...); it has {some(strays)}")
    groups = _chosen(found, prefixes)
    chosen = list(chain(*groups))
    refuse_leftovers(found, chosen, {key: kept.get(key) for key in strays}, options)
    norms = [module for module in chosen if module.is_norm]
    groups = [dense for group in groups if (dense := [module for module in group if not module.is_norm])]
    limits.check_limit(sum(map(len, groups)), limits.MAX_DEPTH, "layers")
    dense, layout = _arranged(groups, options, usual_layout)
    matrices = [_matrix(module, layout) for module in dense]
    placed = _placed(norms, dense, [len(matrix) for matrix in matrices], prefixes, chosen)

    activations = listed(options.activations) or ()
    if len(activations) != len(dense):
        widths = "-".join(map(str, [matrices[0].shape[1], *map(len, matrices)]))
        problem = f"--activations has {len(activations)} entries" if activations else "bare weights have no activations"
        example = ",".join(["relu"] * (len(dense) - 1) + ["linear"])
        raise QffError(
            f"{problem}; give --activations one for each of the {len(dense)} layers ({widths}), the last included, "
            f"in the form {example}"
        )

    def run(tensor: Tensor) -> Tensor:
        if -1 in placed:
            tensor = _normalised(tensor, placed[-1], None)
        for number, (module, matrix, text) in enumerate(zip(dense, matrices, activations, strict=True)):
            tensor = tensor.dense(matrix, np.asarray(module.arrays.get("bias", 0.0), np.float64))
            for part in _parts(text, module, placed.get(number), dense[number + 1 :]):
                norm = _NORM.fullmatch(part)
                tensor = _normalised(tensor, placed[number], norm[1]) if norm else activate_as_typed(tensor, part)
        return tensor

    return [ModelOutput(matrices[0].shape[1], run, options.output or "")]


def _chosen(found: list[Module], prefixes: list[str]) -> list[list[Module]]:
    """Families of layers, each in order. ``prefixes`` pick some of them, and give their order too."""
    if prefixes:
        picked = []
        for prefix in prefixes:
            part = [module for module in found if is_under(module.name, prefix) or module.family == prefix]
            if not part:
                raise QffError(f"no layer is named {prefix!r}; the file has {some([m.name for m in found])}")
            picked.append(part)
        chosen = list(chain.from_iterable(picked))
        found = chosen + _attendant_norms(found, chosen)
    for module in found:
        bare_names.check(module)
    if len(prefixes) > 1:
        for prefix, part in zip(prefixes, picked, strict=True):
            if len({module.family for module in part if not module.is_norm}) > 1:
                raise QffError(f"name the layers of {prefix!r} one by one: {some([m.name for m in part])}")
        return [found]
    families: dict[str, list[Module]] = {}
    for module in found:
        families.setdefault(module.family, []).append(module)
    return list(families.values())


def _attendant_norms(found: list[Module], chosen: list[Module]) -> list[Module]:
    """Where all the layers of a container are chosen, its batch normalisations come with them."""
    rest = [module for module in found if module not in chosen]
    containers = {module.container for module in chosen} - {module.container for module in rest if not module.is_norm}
    return [module for module in rest if module.is_norm and module.container in containers]


def _matrix(module: Module, layout: str) -> Any:
    return module.arrays["weight"] if layout == "out-in" else module.arrays["weight"].T


def _fits(dense: Sequence[Module], layout: str) -> bool:
    shapes = [_matrix(module, layout).shape for module in dense]
    biases = all(np.size(m.arrays["bias"]) == s[0] for m, s in zip(dense, shapes, strict=True) if "bias" in m.arrays)
    return biases and all(first[0] == second[1] for first, second in pairwise(shapes))


def _arranged(groups: list[list[Module]], options: ImportOptions, usual: str | None) -> tuple[list[Module], str]:
    """The one order of the families, and the one layout, in which each layer takes what the one before gives."""
    if not groups:
        raise QffError("the file holds no dense layer")
    orders = [list(chain(*order)) for order in permutations(groups)] if len(groups) <= _MAX_FAMILIES else []
    layouts = [options.layout] if options.layout else _LAYOUTS
    fitting = [(order, layout) for order in orders for layout in layouts if _fits(order, layout)]
    if usual and not options.layout:
        fitting = [fit for fit in fitting if fit[1] == usual] or fitting
    if len(fitting) == 1 or (len(orders) == 1 and fitting and all(m.arrays["weight"].size == 1 for m in orders[0])):
        return fitting[0]
    if len({layout for _, layout in fitting}) > 1:
        raise QffError(
            "the shapes fit both ways round. Give --layout out-in if a layer is W @ x, with a row for each neuron as "
            "in PyTorch, or --layout in-out if it is x @ W, as in Keras and scikit-learn"
        )
    shapes = ", ".join(f"{m.name or m.keys[0]!r} {m.arrays['weight'].shape}" for m in chain(*groups))
    problem = "fit in more than one order" if fitting else "do not form one chain"
    how = f" with --layout {options.layout}" if options.layout else ""
    raise QffError(
        f"the layers {problem}{how}: {shapes}. Name those to run, first to last, with --output A,B,...; "
        "a name covers all the layers under it"
    )


def _placed(
    norms: list[Module], dense: list[Module], widths: list[int], prefixes: list[str], chosen: list[Module]
) -> dict[int, Module]:
    """Each batch normalisation, by the index of the layer that it follows; -1 is the input."""
    placed = {}
    for norm in norms:
        if norm.name in prefixes:  # The user has listed it in its place.
            after = [sum(not module.is_norm for module in chosen[: chosen.index(norm)]) - 1]
        elif norm.position:
            key = bare_names.by_number(norm.name)
            kin = [i for i, module in enumerate(dense) if module.family == norm.family]
            after = [i for i in kin if bare_names.by_number(dense[i].name) < key][-1:] or [i - 1 for i in kin[:1]]
        else:  # bn2 may follow fc2 or come before it, so its number counts only where one follows each hidden layer.
            after = [i for i, width in enumerate(widths) if width == norm.arrays["mean"].size] or [-1]
            sizes = [other.arrays["mean"].size for other in norms]
            if len({other.family for other in norms}) == 1 and sizes == widths[:-1]:
                first = dense[0].arrays["weight"].size // widths[0]
                after = [norms.index(norm)] if sizes != [first, *widths[:-2]] or _same_numbers(norms, dense) else []
            elif after != [-1] and dense[0].arrays["weight"].size // widths[0] == norm.arrays["mean"].size:
                after = []
        if len(after) != 1 or after[0] in placed:
            raise QffError(
                f"the file does not show where the batch normalisation {norm.name!r} goes; list it in its place among "
                "the layers with --output A,B,..., or export to ONNX"
            )
        placed[after[0]] = norm
    return placed


def _same_numbers(norms: list[Module], dense: list[Module]) -> bool:
    return [re.findall(r"\d+", m.name) for m in norms] == [re.findall(r"\d+", m.name) for m in dense[:-1]]


def _parts(text: str, module: Module, norm: Module | None, later: list[Module]) -> list[str]:
    """A layer's activation and batch normalisation, in order."""
    parts = re.split(r"\+(?=\s*[a-hj-zA-HJ-Z]|\s*[iI]d)", text)
    typed = sum(bool(_NORM.fullmatch(part)) for part in parts)
    if typed > (norm is not None):
        raise QffError(f"--activations has {text!r}, but the file has no batch normalisation for {module.name!r}")
    if norm is None or typed:
        return parts
    container, index = norm.position or ("", -1)
    if module.position == (container, index - 1) or text.lower() in ("linear", "identity", "none"):
        return ["bn", *parts]
    if later and later[0].position == (container, index + 1):
        return [*parts, "bn"]
    raise QffError(
        f"the file does not show whether the batch normalisation {norm.name!r} comes before or after the activation; "
        f"in --activations, write bn+{text} or {text}+bn"
    )


def _normalised(tensor: Tensor, norm: Module, epsilon: str | None) -> Tensor:
    arrays = norm.arrays
    if arrays["mean"].size != tensor.width:
        raise QffError(f"the batch normalisation {norm.name!r} has {arrays['mean'].size} values, not {tensor.width}")
    default = _KERAS_EPSILON if any("moving_" in key for key in norm.keys) else _TORCH_EPSILON
    gamma, beta = arrays.get("weight", 1.0), arrays.get("bias", 0.0)
    return tensor.batch_norm(arrays["mean"], arrays["variance"], float(epsilon or default), gamma, beta)
