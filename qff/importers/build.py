"""From a model's outputs and the user's options to one checked Network."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qff import limits
from qff.errors import QffError
from qff.importers.choice import Choice, choose, output_of
from qff.importers.decisions import carried, second_class
from qff.importers.fold import fold
from qff.importers.input_order import RowSource, in_stated_order
from qff.importers.options import ImportOptions, listed
from qff.importers.record import timing
from qff.importers.record.formulas import recorded, varies
from qff.importers.record.graph import ModelOutput, numbered
from qff.importers.record.scaling import input_scaling
from qff.importers.record.scores import Scores
from qff.importers.record.tensor import Tensor
from qff.names import default_output_names
from qff.network import Decision, Layer, Network
from qff.network.operations import Product


def build_network(
    outputs: Sequence[ModelOutput], options: ImportOptions, rows: RowSource | None, calibrating: bool, by_channel: bool
) -> Network:
    limits.check_limit(len(outputs), 64, "outputs in the graph")
    if not outputs:
        raise QffError("the model has no output")
    choice = choose(outputs, options.output, lambda chosen: _description(chosen, options, rows))
    chosen, options = in_stated_order(choice.output, options, rows if calibrating else None)
    if by_channel and options.changes_inputs:
        options = _for_each_step(chosen, options)
    return _network(choice._replace(output=chosen), options)


def _for_each_step(chosen: ModelOutput, options: ImportOptions) -> ImportOptions:
    """Only a run shows which inputs are the steps of one channel."""
    row = Tensor.inputs(chosen.inputs)
    output_of(chosen, row)
    window = timing.window(row.record)
    return options if window is None else options.spread_over(window)


def _description(chosen: ModelOutput, options: ImportOptions, rows: RowSource | None) -> str:
    bare = replace(options, output_scale=None, output_offset=None, output_clip=None)
    bare = replace(bare, output_names=None, classes=None, decision=None)
    lines = [f"  {chosen.name!r}", f"      weights: {', '.join(map(_printable, chosen.weights)) or 'none'}"]
    try:
        chosen, bare = in_stated_order(chosen, bare, None)
        value = output_of(chosen, bare.model_input(chosen.inputs))
        if not (varies(value) or isinstance(value, Scores)):
            return "\n".join([f"{lines[0]}: the constant {np.ravel(value)[0]:.4g}", lines[1]])
        network = _network(Choice(chosen), bare)
    except QffError as error:
        return "\n".join([f"{lines[0]}: {error}", lines[1]])
    lines[0] += ": a class, chosen from" if isinstance(value, Scores) and value.is_label else ":"
    lines[0] += f" {network.outputs} value{'s' * (network.outputs > 1)}"
    try:
        if rows and (sample := rows(network.input_names, network.inputs)) is not None and len(sample):
            values = network.predict(sample)
            lines[0] += f", from {values.min():.4g} to {values.max():.4g} on the rows"
    except QffError as error:
        lines[0] += f", with no range ({error})"
    return "\n".join(lines)


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _network(choice: Choice, options: ImportOptions) -> Network:
    chosen = choice.output
    value = output_of(chosen, options.model_input(chosen.inputs))
    own = value if isinstance(value, Scores) else None
    if not varies(own.values if own else value):
        raise QffError(f"the output {chosen.name!r} does not depend on the model's input")
    output = recorded(own.values if own else value)
    if own and own.rule == "threshold" and own.is_label and output.width > 1:
        raise QffError("a threshold on each of several outputs cannot be run; export the scores, and compare them")
    rule, classes = choice.rule or own, (choice.rule and choice.rule.classes) or (own and own.classes) or None
    typed = None if options.decision is None else _typed_rule(options.decision)
    if typed and typed.rule == "threshold":
        output = second_class(output) or output
    final = options.user_output(output)
    network = fold(final)
    span = _scores_among(network)
    if typed:
        scores = replace(typed, classes=classes)
    elif choice.rule_is_lost:
        scores = None
        if options.classes:
            raise QffError(
                f"--classes needs --decision here: no one rule on {chosen.name!r} picks the model's own class"
            )
    elif rule:
        scores = _restated(replace(rule, values=output, classes=classes), final)
    elif span:
        scores = _highest_of(output.picked(span), final.picked(span), bool(listed(options.classes)))
    else:
        scores = _usual_rule(output, final, network, bool(listed(options.classes)))

    input_names = _checked(listed(options.input_names), network.inputs, "--input-names", "inputs")
    input_names = input_names or _checked(chosen.input_names, network.inputs, "the model", "inputs")
    names = _checked(listed(options.output_names), network.outputs, "--output-names", "outputs")
    names = names or _checked(chosen.output_names, network.outputs, "the model", "outputs")
    decision = (
        _decision(options, scores, names, span if span and not rule else slice(0, network.outputs)) if scores else None
    )
    if names is None and decision and _is_probability(network) and (options.classes or (scores and scores.classes)):
        names = tuple(f"p_{name}" for name in decision.classes[-network.outputs :])
    elif names is None and chosen.stem:
        names = numbered(chosen.stem, network.outputs)
    names = _checked(names, network.outputs, "the model", "outputs")

    ranges = chosen.input_ranges
    if ranges:  # They were stated for what the model sees.
        pairs = zip(ranges, *options.normaliser(chosen.inputs), strict=True)
        ranges = tuple(ends and (float(ends[0] * s + m), float(ends[1] * s + m)) for ends, m, s in pairs)
    series = timing.series(final.record) if any(map(_is_feature, network.layers)) else ()
    network = replace(network, window=timing.window(final.record), series=series)
    network = replace(network, was_quantized=chosen.was_quantized, input_scaling=input_scaling(final.record))
    return replace(network, input_names=input_names, output_names=names, input_ranges=ranges, decision=decision)


def _is_feature(layer: Layer) -> bool:
    squares = isinstance(layer.operation, Product) and layer.operation.squares
    return squares or layer.activation.is_steep or layer.activation.name == "abs"


def _is_probability(network: Network) -> bool:
    if len(network.output_layers) > 1:
        return False
    ends, activation = network.output_map(np.array([[0.0], [1.0]])), network.layers[-1].activation.name
    ends = np.sort(ends, axis=0) if activation == "sigmoid" else ends  # 1 - p is the other class's probability.
    return activation in ("softmax", "sigmoid") and bool(np.all(ends == [[0], [1]]))


def _scores_among(network: Network) -> slice | None:
    """Where the one softmax lies among several outputs."""
    spans = [span for index, span in network.outputs_of.items() if network.layers[index].activation.name == "softmax"]
    return spans[0] if len(spans) == 1 < len(network.output_layers) else None


def _highest_of(scores: Tensor, final: Tensor, has_classes: bool) -> Scores | None:
    return _restated(Scores(scores), final) if has_classes else carried(Scores(scores), final)


def _restated(rule: Scores, final: Tensor) -> Scores:
    """The model's rule, on its scores as the user's options leave them."""
    if restated := carried(rule, final):
        return restated
    if carried(rule, rule.values):
        raise QffError(
            "after --output-scale, --output-offset and --output-clip, no rule on the outputs picks the model's own "
            "class; leave them out, or state a rule of your own with --decision"
        )
    raise QffError(
        f"the model's label, {rule.comparison}(score, {rule.threshold:g}), cannot be had as a score above a threshold, "
        "which is the rule that qff has; export the scores, and compare them in your program"
    )


def _usual_rule(output: Tensor, final: Tensor, network: Network, has_classes: bool) -> Scores | None:
    """For a model that states none."""
    count = network.outputs
    if _is_probability(network) and (count == 1 or network.layers[-1].activation.name == "softmax"):
        return Scores(final, "threshold" if count == 1 else "highest")
    if output.before_log_softmax() and count > 1:
        return _highest_of(output, final, has_classes)
    if not has_classes:
        return None
    if count == 1:
        raise QffError("--classes needs --decision THRESHOLD here, since the one output is not a probability")
    return _restated(Scores(output), final) if _is_probability(fold(output)) else Scores(final)


def _decision(options: ImportOptions, scores: Scores, names: tuple[str, ...] | None, span: slice) -> Decision | None:
    classes, count = listed(options.classes), span.stop - span.start
    if options.decision is None and scores.rule == "threshold" and count > 1:
        return None  # Several independent labels, and no one class to choose.
    if (scores.rule == "threshold") != (count == 1):
        fix = "a threshold" if count == 1 else "highest or lowest"
        raise QffError(f"with {count} output{'s' * (count > 1)}, --decision takes {fix}")
    classes = _checked(classes, max(count, 2), "--classes", "classes")
    classes = classes or _checked(scores.classes, max(count, 2), "the model", "classes")
    if classes is None:
        classes = ("0", "1") if count == 1 else (names or default_output_names(span.stop))[span]
    return Decision(classes, scores.rule, scores.threshold, span.start)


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
