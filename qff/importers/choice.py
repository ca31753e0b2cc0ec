"""Which of a model's outputs the user wants, and by what rule a class is chosen from it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from qff.errors import QffError
from qff.importers.decisions import carried, is_judged_by
from qff.importers.options import listed
from qff.importers.record.formulas import recorded
from qff.importers.record.graph import ModelOutput, numbered
from qff.importers.record.operators import as_label
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import Tensor, concatenated


class Choice(NamedTuple):
    output: ModelOutput
    rule: Scores | None = None  # From another output, restated on this one.
    rule_is_lost: bool = False  # Another output picks a class from these scores, and no one rule on them does.


def output_of(chosen: ModelOutput, row: Tensor) -> Any:
    value = chosen.run(row)
    return as_label(value) or value


def choose(outputs: Sequence[ModelOutput], output: str | None, describe: Callable[[ModelOutput], str]) -> Choice:
    by_name = {each.name: each for each in outputs}
    wanted = () if output is None else (output,) if output in by_name else listed(output) or ("",)
    unknown = [name for name in wanted if name not in by_name]
    if unknown and not outputs[0].name:
        raise QffError("this model has one output and no names to choose by; leave out --output")
    if len(wanted) > 1 and not unknown:
        return Choice(_side_by_side([by_name[name] for name in wanted]))

    rules = _rules(outputs)
    sources = {label: scores for scores in rules for label, rule in rules[scores].items() if rule}
    offered = [each for each in outputs if each.name not in sources]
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
        offered = list(outputs)
    if not unknown and len(refusals := {_refusal(each) for each in offered}) == 1 and None not in refusals:
        raise QffError(*refusals)  # No choice would help.
    problem = f"no output {unknown[0]!r}" if unknown else "several outputs"
    lines = [f"the model has {problem}; choose one with --output NAME:", *map(describe, offered)]
    if (graph := outputs[0].graph) and len(graph.inputs) - len(graph.state) > 1 and not unknown:
        lines.append("If one of them is an input of the next step, pair the two with --state INPUT=OUTPUT.")
    raise QffError("\n".join(lines))


def _refusal(chosen: ModelOutput) -> str | None:
    try:
        chosen.run(Tensor.inputs(chosen.inputs))
    except QffError as error:
        return str(error)
    return None


def _distinct(rules: dict[str, Scores | None]) -> list[Scores]:
    return list({(rule.rule, rule.threshold, rule.classes): rule for rule in rules.values() if rule}.values())


def _rules(outputs: Sequence[ModelOutput]) -> dict[str, dict[str, Scores | None]]:
    """For each output of scores, the labels picked from its neurons, each with its rule restated if it can be."""
    graph, runnable, is_label = outputs[0].graph, [], {}
    if graph is None or len(outputs) == 1:
        return {}
    for each in outputs:
        with suppress(QffError):  # The refusal comes if this output is chosen or listed.
            value = output_of(each, Tensor.inputs(each.inputs))
            recorded(value.values if isinstance(value, Scores) else value)
            is_label[each.name] = isinstance(value, Scores) and value.is_label
            runnable.append(each)
    if not any(is_label.values()):
        return {}
    together = graph.together([each.key for each in runnable])
    results = together.run(Tensor.inputs(together.inputs))
    values = {each.name: as_label(value) or value for each, value in zip(runnable, results, strict=True)}
    labels = {name: value for name, value in values.items() if is_label[name]}
    rules: dict[str, dict[str, Scores | None]] = {}
    for name, value in values.items():
        if not is_label[name]:
            scores = recorded(value.values if isinstance(value, Scores) else value)
            pairs = ((key, label, carried(label, scores)) for key, label in labels.items())
            rules[name] = {key: rule for key, label, rule in pairs if rule or is_judged_by(label, scores)}
    return rules


def _side_by_side(outputs: list[ModelOutput]) -> ModelOutput:
    assert outputs[0].graph
    together, names = outputs[0].graph.together([each.key for each in outputs]), [each.name for each in outputs]
    if len(set(names)) < len(names):
        raise QffError(f"--output names {max(names, key=names.count)!r} twice")

    def parts(row: Tensor) -> list[Tensor]:
        values = together.run(row)
        for name, value in zip(names, values, strict=True):
            if as_label(value):
                raise QffError(
                    f"the output {name!r} stands for a class, so it cannot lie beside others; choose it alone"
                )
        return [recorded(value).flattened() for value in values]

    widths = [part.width for part in parts(Tensor.inputs(together.inputs))]
    output_names = tuple(name for stem, width in zip(names, widths, strict=True) for name in numbered(stem, width))
    return replace(together, run=lambda row: concatenated(parts(row)), name=",".join(names), output_names=output_names)
