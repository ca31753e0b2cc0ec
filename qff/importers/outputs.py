"""Which of a model's outputs the user wants, and by what rule a class is chosen from it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qff.errors import QffError
from qff.importers.decisions import carried, is_judged_by
from qff.importers.formulas import folded
from qff.importers.graph import Head, Scores, numbered
from qff.importers.options import listed
from qff.importers.signal import Bounds, Signal, rearrange
from qff.importers.tensors import as_label
from qff.network.activations import Activation


class Choice(NamedTuple):
    head: Head
    rule: Scores | None = None  # From another output, restated on this one.
    rule_is_lost: bool = False  # Another output picks a class from these scores, and no one rule on them does.


def output_of(head: Head, row: Signal) -> Any:
    value = head.run(row)
    return as_label(value) or value


def choose(heads: Sequence[Head], output: str | None, describe: Callable[[Head], str]) -> Choice:
    by_name = {head.name: head for head in heads}
    wanted = () if output is None else (output,) if output in by_name else listed(output) or ("",)
    unknown = [name for name in wanted if name not in by_name]
    if unknown and not heads[0].name:
        raise QffError("this model has one output and no names to choose by; leave out --output")
    if len(wanted) > 1 and not unknown:
        return Choice(_side_by_side([by_name[name] for name in wanted]))

    rules = _rules(heads)
    sources = {label: scores for scores in rules for label, rule in rules[scores].items() if rule}
    offered = [head for head in heads if head.name not in sources]
    if wanted and not unknown:
        name = sources.get(wanted[0], wanted[0])
        if name != wanted[0]:
            return Choice(by_name[name], rules[name][wanted[0]])
        found = _distinct(rules.get(name, {}))
        return (
            Choice(by_name[name], found[0]) if len(found) == 1 else Choice(by_name[name], None, bool(rules.get(name)))
        )
    if not wanted and len(offered) == 1:
        found = _distinct(rules.get(offered[0].name, {}))
        if len(found) <= 1:
            return Choice(offered[0], found[0] if found else None)
        offered = list(heads)
    problem = f"no output {unknown[0]!r}" if unknown else "several outputs"
    raise QffError("\n".join([f"the model has {problem}; choose one with --output NAME:", *map(describe, offered)]))


def _distinct(rules: dict[str, Scores | None]) -> list[Scores]:
    return list({(rule.rule, rule.threshold, rule.classes): rule for rule in rules.values() if rule}.values())


def _rules(heads: Sequence[Head]) -> dict[str, dict[str, Scores | None]]:
    """For each output of scores, the labels picked from its neurons, each with its rule restated if it can be."""
    graph, runnable, is_label = heads[0].graph, [], {}
    if graph is None or len(heads) == 1:
        return {}
    for head in heads:
        with suppress(QffError):  # The refusal comes if this output is chosen or listed.
            value = output_of(head, Signal.source(head.inputs))
            folded(value.values if isinstance(value, Scores) else value)
            is_label[head.name] = isinstance(value, Scores) and value.is_label
            runnable.append(head)
    if not any(is_label.values()):
        return {}
    together = graph.together([head.key for head in runnable])
    results = together.run(Signal.source(together.inputs))
    values = {head.name: as_label(value) or value for head, value in zip(runnable, results, strict=True)}
    labels = {name: value for name, value in values.items() if is_label[name]}
    rules: dict[str, dict[str, Scores | None]] = {}
    for name, value in values.items():
        if not is_label[name]:
            scores = folded(value.values if isinstance(value, Scores) else value)
            pairs = ((key, label, carried(label, scores)) for key, label in labels.items())
            rules[name] = {key: rule for key, label, rule in pairs if rule or is_judged_by(label, scores)}
    return rules


def _side_by_side(heads: list[Head]) -> Head:
    assert heads[0].graph
    together, names = heads[0].graph.together([head.key for head in heads]), [head.name for head in heads]
    if len(set(names)) < len(names):
        raise QffError(f"--output names {max(names, key=names.count)!r} twice")

    def parts(row: Signal) -> list[Signal]:
        values = together.run(row)
        for name, value in zip(names, values, strict=True):
            if as_label(value):
                raise QffError(
                    f"the output {name!r} stands for a class, so it cannot lie beside others; choose it alone"
                )
        return [folded(value).flattened() for value in values]

    def run(row: Signal) -> Signal:
        if joined := _joined(parts(row)):
            return joined
        raise QffError(
            f"the outputs {', '.join(map(repr, names))} cannot be one layer, as qff needs: that takes a shared layer "
            "before them, and one activation that is not a softmax. Quantize each by itself"
        )

    widths = [part.width for part in parts(Signal.source(together.inputs))]
    output_names = tuple(name for stem, width in zip(names, widths, strict=True) for name in numbered(stem, width))
    return replace(together, run=run, name=",".join(names), output_names=output_names)


def _joined(parts: list[Signal]) -> Signal | None:
    if len({part.stage for part in parts}) == 1:
        return rearrange(lambda cells: np.concatenate(cells, axis=1), parts)
    # Limits may differ from one output to the next, so a clipped head can lie beside one with none.
    clips = [part.as_clip() or (part, Bounds(*np.outer([-np.inf, np.inf], np.ones(part.width)))) for part in parts]
    if any(part.as_clip() for part in parts):
        unclipped = _joined([part for part, _ in clips])
        return unclipped and unclipped.clip(*np.concatenate([bounds for _, bounds in clips], axis=1))
    stages = [part.stage for part in parts if part.stage and part.matrix is None]
    if len(stages) < len(parts) or len({stage.before.stage for stage in stages}) > 1:
        return None
    activation = stages[0].activation
    if not isinstance(activation, Activation) or activation.name == "softmax":
        return None
    if any(not isinstance(stage.activation, Activation) or stage.activation != activation for stage in stages):
        return None
    sums = _joined([stage.before.picked(part.index) for stage, part in zip(stages, parts, strict=True)])
    scale, offset = np.concatenate([(part.scale, part.offset) for part in parts], axis=1)
    return sums and sums.activate(activation).scaled(scale, offset)
