"""Finds layers that repeat, as a recurrence's do in each step, and makes each of them one layer with many positions."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from qff.arrays import Floats
from qff.importers.fold.drafts import Draft, Index, parameters
from qff.network.operations import Dense

Repeats = list[int]  # The numbers of drafts that are the positions of one layer.


def rolled(drafts: list[Draft]) -> list[Draft]:
    """The layers in running order. Whatever fits no loop stays written out."""
    index = Index(drafts)
    reads = [index.layers(draft.cells) for draft in drafts]
    kinds = _alike(drafts, reads)
    is_chain = all(read == [number - 1] for number, read in enumerate(reads) if number) and all(
        isinstance(draft.operation, Dense) and np.all(index(draft.cells).source >= 0) for draft in drafts[1:]
    )
    if len(kinds) == len(drafts) or is_chain:
        return drafts
    blocks = [block for part in _strong_components(kinds, reads) for block in _blocks(part, reads)]
    place = {number: at for at, block in enumerate(blocks) for repeats in block for number in repeats}
    needs: dict[int, set[int]] = {place[number]: set() for number in range(len(drafts))}
    for number, read in enumerate(reads):
        needs[place[number]].update(place[source] for source in read if place[source] != place[number])
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError:
        return drafts
    layers = []
    for at in order:
        is_loop = any(place[source] == at for repeats in blocks[at] for number in repeats for source in reads[number])
        layers += [_joined([drafts[number] for number in repeats], at if is_loop else None) for repeats in blocks[at]]
    return layers


def _alike(drafts: Sequence[Draft], reads: Sequence[list[int]]) -> list[Repeats]:
    """Weights tell Dense layers apart. Two cells may have the same gates' arithmetic, so others go by their sources."""
    numbers: dict[Any, int] = {}
    kind_of: list[int] = []
    kinds = defaultdict(list)
    for number, (draft, read) in enumerate(zip(drafts, reads, strict=True)):
        key: Any = (
            draft.cells.shape,
            type(draft.operation),
            draft.activation,
            *map(_digest, parameters(draft.operation)),
        )
        if len(draft.cells) > 1 or draft.activation.name == "softmax":
            key = number
        elif not isinstance(draft.operation, Dense):
            known = [source for source in read[:-1] if isinstance(drafts[source].operation, Dense)] + read[-1:]
            key += tuple(kind_of[source] for source in known)
        kind_of.append(numbers.setdefault(key, len(numbers)))
        kinds[kind_of[-1]].append(number)
    return list(kinds.values())


def _digest(numbers: Floats) -> bytes:
    return hashlib.sha1((numbers + 0.0).tobytes(), usedforsecurity=False).digest()  # Adding 0 turns -0 into 0.


def _strong_components(kinds: Sequence[Repeats], reads: Sequence[list[int]]) -> list[list[Repeats]]:
    """Kinds of layer that all read each other, directly or not."""
    from scipy.sparse import coo_array, csgraph  # Slow to import, and most networks do without.

    kind_of = {number: kind for kind, repeats in enumerate(kinds) for number in repeats}
    edges = [(0, 0), *((kind_of[number], kind_of[source]) for number, read in enumerate(reads) for source in read)]
    graph = coo_array((np.ones(len(edges)), tuple(np.transpose(edges))), shape=(len(kinds), len(kinds)))
    parts = defaultdict(list)
    for repeats, part in zip(kinds, csgraph.connected_components(graph, connection="strong")[1], strict=True):
        parts[part].append(repeats)
    return list(parts.values())


def _blocks(kinds: Sequence[Repeats], reads: Sequence[list[int]]) -> list[list[Repeats]]:
    """One loop, and by themselves the layers of a first or last step that an exporter has simplified."""
    for steps in sorted({len(repeats) for repeats in kinds} - {1}):
        for span in (slice(None, steps), slice(-steps, None)):
            loop = sorted(repeats[span] for repeats in kinds if len(repeats) >= steps)
            looped = {number for repeats in loop for number in repeats}
            rare = [number for repeats in kinds if len(repeats) < steps for number in repeats]
            if _can_run(loop, reads) and not any(min(looped) < number < max(looped) for number in rare):
                return [loop, *([[number]] for repeats in kinds for number in repeats if number not in looped)]
    return [[[number]] for repeats in kinds for number in repeats]


def _can_run(loop: Sequence[Repeats], reads: Sequence[list[int]]) -> bool:
    """Each layer may read those before it in the same step, and any of them in the step before."""
    turns = {number: (step, layer) for layer, repeats in enumerate(loop) for step, number in enumerate(repeats)}
    return all(
        (step - 1, 0) <= turns[source] < (step, layer)
        for number, (step, layer) in turns.items()
        for source in reads[number]
        if source in turns
    )


def _joined(repeats: Sequence[Draft], loop: int | None) -> Draft:
    cells, own = np.concatenate([draft.cells for draft in repeats]), np.concatenate([draft.own for draft in repeats])
    return replace(repeats[0], cells=cells, own=own, loop=loop)
