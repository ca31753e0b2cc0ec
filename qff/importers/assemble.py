"""From a model's heads and the user's options to one checked Network."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qff import limits
from qff.arrays import Floats
from qff.errors import QffError
from qff.importers.formulas import folded, varies
from qff.importers.graph import Head, Scores, numbered
from qff.importers.layers import to_layers
from qff.importers.options import ImportOptions, listed
from qff.importers.signal import Signal
from qff.importers.tensors import as_label
from qff.network import Decision, Network

RowSource = Callable[[tuple[str, ...] | None, int], Floats]


def assemble(heads: Sequence[Head], options: ImportOptions, rows: RowSource | None) -> Network:
    limits.check_limit(len(heads), 64, "outputs in the graph")
    if not heads:
        raise QffError("the model has no output")
    labels = _derived_labels(heads)
    choices = [head for head in heads if head.name not in labels]
    if options.output is not None:
        wanted = labels[options.output][0] if options.output in labels else options.output
        choices = [head for head in choices if head.name == wanted]
    if len(choices) == 1:
        label = next((scores for source, scores in labels.values() if source == choices[0].name), None)
        return _network(choices[0], options, label)
    if not heads[0].name:
        raise QffError("this model has one output and no names to choose by; leave out --output")
    lines = [_description(head, options, rows) for head in heads if head.name not in labels]
    problem = "several outputs" if options.output is None else f"no output {options.output!r}"
    raise QffError("\n".join([f"the model has {problem}; choose one with --output NAME:", *lines]))


def _run(head: Head, row: Signal) -> Any:
    value = head.run(row)
    return as_label(value) or value


def _derived_labels(heads: Sequence[Head]) -> dict[str, tuple[str, Scores]]:
    """For each output that is only the class picked from another: that other's name, and how it is picked."""
    if len(heads) == 1:
        return {}
    labels, others = [], []
    for head in heads:
        try:
            value = _run(head, Signal.source(head.inputs))
            fingerprint = _fingerprint(folded(value.values if isinstance(value, Scores) else value))
        except QffError:
            continue  # The refusal comes if this output is chosen or listed.
        if isinstance(value, Scores) and value.is_label:
            labels.append((head.name, value, fingerprint))
        else:
            others.append((head.name, fingerprint))
    return {name: (other, scores) for name, scores, mine in labels for other, theirs in others if mine == theirs}


def _fingerprint(output: Signal) -> list[int]:
    """Equal for logits and their probabilities, and different for an actor and its critic."""
    return [hash((layer.weights.tobytes(), layer.bias.tobytes())) for layer in to_layers(output)[0]]


def _description(head: Head, options: ImportOptions, rows: RowSource | None) -> str:
    bare = replace(options, output_scale=None, output_offset=None, output_clip=None)
    bare = replace(bare, output_names=None, classes=None, decision=None)
    lines = [f"  {head.name!r}", f"      weights: {', '.join(map(_printable, head.weights)) or 'none'}"]
    try:
        value = _run(head, bare.model_input(head.inputs))
        if not (varies(value) or isinstance(value, Scores)):
            return "\n".join([f"{lines[0]}: the constant {np.ravel(value)[0]:.4g}", lines[1]])
        network = _network(head, bare, None)
    except QffError as error:
        return "\n".join([f"{lines[0]}: {error}", lines[1]])
    lines[0] += f": {network.outputs} value{'s' * (network.outputs > 1)}"
    try:
        if rows and (sample := rows(network.input_names, network.inputs)) is not None and len(sample):
            values = network.predict(sample)
            lines[0] += f", from {values.min():.4g} to {values.max():.4g} on the rows"
    except QffError as error:
        lines[0] += f", with no range ({error})"
    return "\n".join(lines)


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _network(head: Head, options: ImportOptions, label: Scores | None) -> Network:
    value = _run(head, options.model_input(head.inputs))
    scores = value if isinstance(value, Scores) else label
    output = value.values if isinstance(value, Scores) else value
    if not varies(output):
        raise QffError(f"the output {head.name!r} does not depend on the model's input")
    layers, output_map = to_layers(options.user_output(folded(output)))
    network = Network(layers, output_map)
    if label and label.rule == "threshold" and network.outputs > 1:
        scores = label  # Names on the probabilities do not make them one choice.
    elif scores and scores.rule == "threshold" and scores.is_label and network.outputs > 1:
        raise QffError("a threshold on each of several outputs cannot be run; export the scores, and compare them")

    input_names = _checked(listed(options.input_names), network.inputs, "--input-names", "inputs")
    input_names = input_names or _checked(head.input_names, network.inputs, "the model", "inputs")
    names = _checked(listed(options.output_names), network.outputs, "--output-names", "outputs")
    names = names or _checked(head.output_names, network.outputs, "the model", "outputs")
    decision = _decision(network, options, scores, names)
    if names is None and decision and _is_probability(network) and (options.classes or (scores and scores.classes)):
        names = tuple(f"p_{name}" for name in decision.classes[-network.outputs :])
    elif names is None and head.stem:
        names = numbered(head.stem, network.outputs)
    names = _checked(names, network.outputs, "the model", "outputs")

    ranges = head.input_ranges
    if ranges:  # They were stated for what the model sees.
        pairs = zip(ranges, *options.normaliser(head.inputs), strict=True)
        ranges = tuple(ends and (float(ends[0] * s + m), float(ends[1] * s + m)) for ends, m, s in pairs)
    return replace(network, input_names=input_names, output_names=names, input_ranges=ranges, decision=decision)


def _is_probability(network: Network) -> bool:
    ends = np.sort(network.output_map(np.array([[0.0], [1.0]])), axis=0)
    return network.layers[-1].activation.name in ("softmax", "sigmoid") and bool(np.all(ends == [[0], [1]]))


def _decision(
    network: Network, options: ImportOptions, scores: Scores | None, names: tuple[str, ...] | None
) -> Decision | None:
    classes, count = listed(options.classes), network.outputs
    if options.decision is not None:
        scores = replace(_typed_rule(options.decision), classes=scores.classes if scores else None)
    elif scores is None:
        if _is_probability(network) and (count == 1 or network.layers[-1].activation.name == "softmax"):
            scores = Scores(None, "threshold" if count == 1 else "highest")
        elif classes and count == 1:
            raise QffError("--classes needs --decision THRESHOLD here, since the one output is not a probability")
        elif classes:
            scores = Scores(None)
        else:
            return None
    elif scores.rule == "threshold" and count > 1:
        return None  # Several independent labels, and no one class to choose.
    if (scores.rule == "threshold") != (count == 1):
        fix = "a threshold" if count == 1 else "highest or lowest"
        raise QffError(f"with {count} output{'s' * (count > 1)}, --decision takes {fix}")
    classes = _checked(classes, max(count, 2), "--classes", "classes")
    classes = classes or _checked(scores.classes, max(count, 2), "the model", "classes")
    if classes is None:
        classes = ("0", "1") if count == 1 else names or tuple(f"y{i}" for i in range(count))
    return Decision(classes, scores.rule, scores.threshold)


def _typed_rule(decision: str | float) -> Scores:
    text = str(decision).strip().lower()
    if text in ("highest", "argmax", "lowest", "argmin"):
        return Scores(None, "highest" if text in ("highest", "argmax") else "lowest")
    try:
        threshold = float(text)
    except ValueError:
        threshold = math.nan
    if not math.isfinite(threshold):
        raise QffError(f"--decision takes highest, lowest or a threshold, not {decision!r}")
    return Scores(None, "threshold", threshold=threshold)


def _checked(names: tuple[str, ...] | None, count: int, source: str, noun: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    if len(names) != count:
        raise QffError(f"{source} gives {len(names)} names, and the network has {count} {noun}")
    for name, uses in Counter(names).items():
        if not name.strip() or not limits.is_printable(name):
            raise QffError(f"{source} has {name[:80]!r} among the names of {noun}; a name must be printable text")
        limits.check_limit(len(name.encode()), limits.MAX_NAME_BYTES, f"bytes in the name {name[:20]!r}")
        if uses > 1:
            raise QffError(f"{source} names {uses} {noun} {name!r}; each needs a name of its own")
    return names
