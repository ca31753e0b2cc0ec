"""How a summary is put into words, for the terminal and for the report."""

import struct
from itertools import groupby
from typing import Any

import numpy as np

from qff import cost
from qff.phrases import INPUTS_IN_A_LINE, at_inputs, at_most
from qff.program.streams import Stream
from qff.stream_rows import channel_names, window_names

Table = list[list[str]]  # The first row is the header.

_MOST_LINES, _FIRST_LINES = 100, 13
_FEWEST_IN_A_SPAN = 5


def _sampled(error: float | None) -> str:
    return "-" if error is None else f"{error:.3g}"


def _proven(output: dict[str, Any]) -> str:
    if output["proven_step_error"] is not None:
        return f"not proven; one step, from any state: {at_most(output['proven_step_error'])}"
    if output["proven_error"] is None:
        return "not proven"
    return at_most(output["proven_error"]) + (" (too loose to mean much)" if output["proof_is_loose"] else "")


def with_columns(table: Table, columns: dict[str, list[str]]) -> Table:
    added = zip(*([title, *cells] for title, cells in columns.items()), strict=True)
    return [[*row, *cells] for row, cells in zip(table, added, strict=True)]


def _with_counts(table: Table, values: list[dict[str, Any]]) -> Table:
    if not values[0]["counts"]:
        return table
    cells = ["{gain:.10g} * count {offset:+.10g}".format(**value["counts"]) for value in values]
    return with_columns(table, {"from counts": cells})


def input_spans(summary: dict[str, Any]) -> list[tuple[str, int]]:
    """The name and the first input of each line. Among many inputs, neighbours with one range share a line."""
    inputs, spans = summary["inputs"], []
    for _, group in groupby(range(len(inputs)), lambda index: (inputs[index]["range"], inputs[index]["counts"])):
        alike = list(group)
        if len(inputs) > INPUTS_IN_A_LINE and len(alike) >= _FEWEST_IN_A_SPAN:
            spans.append((f"{inputs[alike[0]]['name']} to {inputs[alike[-1]]['name']}", alike[0]))
        else:
            spans += [(inputs[index]["name"], index) for index in alike]
    return spans


def inputs_table(summary: dict[str, Any]) -> Table:
    items = [summary["inputs"][first] | {"name": name} for name, first in input_spans(summary)]
    rows = [[item["name"], *(f"{end:.10g}" for end in item["range"])] for item in items]
    return _with_counts([["input", "from", "to"], *rows], items)


def outputs_table(summary: dict[str, Any]) -> Table:
    rows = [
        [
            item["name"],
            *(_sampled(item[key]) for key in ("budget", "measured_error", "largest_error_found")),
            _proven(item),
        ]
        for item in summary["outputs"]
    ]
    header = ["output", "budget", "measured error", "largest found", "proven error"]
    return _with_counts([header, *rows], summary["outputs"])


def layers_table(summary: dict[str, Any]) -> Table:
    titles = {"operation": "operation", "positions": "positions", "inputs": "inputs", "outputs": "outputs"}
    titles = {key: title for key, title in titles.items() if key in summary["layers"][0]}
    titles |= {"activation": "activation", "bits": "weight bits"}
    rows = [
        [str(number), *(str(layer[key] or "-") for key in titles)] for number, layer in enumerate(summary["layers"], 1)
    ]
    return [["layer", *titles.values()], *rows]


def speed_table(summary: dict[str, Any]) -> Table:
    """A loop also stores each input and reads each output, which can take longer than a small network."""
    items = sum(len(summary[f"{side}s"]) for side in ("input", "output") if not summary[f"{side}_format"])
    rows = []
    for speed, core in zip(summary["speed"], cost.CORES, strict=True):
        tick = (speed["cycles"] + items * core.item) / speed["megahertz"]
        cells = (
            "{board} at {megahertz} MHz" + ", assumed timings" * core.assumed,
            "{backend}",
            "{cycles:,}",
            "{microseconds:,.0f} us",
        )
        rows.append([*(cell.format(**speed) for cell in cells), f"{tick:,.0f} us", f"{int(1e6 / tick):,} Hz"])
    return [["estimate for", "back end", "cycles", "one run", "with inputs and outputs", "loop rate at most"], *rows]


def verdict_lines(summary: dict[str, Any]) -> list[str]:
    """The verdict in one line, what qualifies it, and then the user's choices."""
    verdict, others = summary["verdict"], {other["bits"]: other for other in summary["other_widths"]}
    if not verdict:
        return ["Verdict: none, as this file holds no budget. Quantize the model again to get one."]
    lines = [f"Verdict: {_verdict(summary)}."]
    if verdict["made_up_rows"]:
        lines.append(
            "The rows were made up: without enough calibration rows, the budget and the measured error come from rows "
            "drawn across the ranges. Real rows may have a smaller spread and a larger error; give --calibration."
        )
    elif verdict["answers_kicks"]:
        lines.append(
            "Headroom: with any one input four times as far from its centre as on the calibration rows, answers were "
            "flagged but still close."
        )
    else:
        lines.append("There is no headroom past the ranges: do not use an answer that is flagged.")
    lines.append(f"Next: {_next_step(summary, others.get(16))}.")
    if 8 in others:
        lines.append(f"--bits 8 would save {_difference(summary, others[8])}, for a larger error.")
    return lines


def budget_note(summary: dict[str, Any], in_probability: float | None) -> str:
    """What the verdict's budget is, and how the proof compares with it."""
    outputs = summary["outputs"]
    least, most = (f"{end(output['budget'] for output in outputs):.3g}" for end in (min, max))
    size = least if least == most else f"from {least} to {most}"
    size += f", and {in_probability} in the probabilities that the logits mean" * bool(in_probability)
    note = f"The budget is how far an output may be from the float model's: {size}."
    if summary["verdict"]["state"] != "proven" and all(output["proven_error"] is not None for output in outputs):
        note += f" The largest proven error is {at_most(max(output['proven_error'] for output in outputs))}."
    return note


def _verdict(summary: dict[str, Any]) -> str:
    verdict = summary["verdict"]
    share = verdict["share_of_budget_found"]
    if verdict["state"] == "proven":
        return "proven within the budget, for every answer with status 0"
    if not (over := verdict["over_at"]):
        return f"not proven within the budget, but nothing worse was found: the largest error is {share:.0%} of it"
    name = f"the probability of {over['output']}" if over["in_probability"] else over["output"]
    where = "an input too long to keep in the file, which the report searches for again"
    if over["inputs"]:
        where = at_inputs(judged_names(summary), over["inputs"])
        where += ", with the state that some earlier steps could leave" * bool(summary["states"])
    return f"over the budget, by up to {share:.3g} times: {name} is off by {over['error']:.3g} at {where}"


def judged_names(summary: dict[str, Any]) -> tuple[str, ...]:
    """Of the values that an answer depends on: the inputs, or a stream's whole window."""
    names = tuple(item["name"] for item in summary["inputs"])
    if not (stream := summary["stream"]):
        return names
    channels = channel_names(names, stream["steps"])
    return window_names(channels, np.arange(stream["window"] * len(channels)).reshape(stream["window"], -1))


def loop_notes(summary: dict[str, Any]) -> list[str]:
    notes = [
        f"net.{side} is {struct.calcsize(text)} bytes, as {text}."
        for side in ("input", "output")
        if (text := summary[f"{side}_format"])
    ]
    if stream := summary["stream"]:
        runs = Stream(**stream).runs
        notes.append("The board keeps a window of {window} steps, and a run takes the {steps} newest.".format(**stream))
        notes[-1] += f" It is full from run {runs} on."
    return notes


def _next_step(summary: dict[str, Any], at_16: dict[str, Any] | None) -> str:
    state, outputs = summary["verdict"]["state"], summary["outputs"]
    if state == "proven":
        return "run qff deploy, then qff verify"
    if all(output["proof_is_loose"] is None for output in outputs) and state != "over":
        return "leave out --proof-effort 0, which costs some seconds on the host"
    if at_16:
        return f"--bits 16, which costs {_difference(summary, at_16)}"
    if summary["states"] and state != "over":
        return "run qff report on long sequences of your own, as no proof covers a whole run; it costs seconds"
    narrower = "give --range for the inputs whose ranges are wider than you need; values outside are then flagged"
    if state == "over" or any(output["proof_is_loose"] for output in outputs):
        return narrower
    return f"raise --proof-effort tenfold, which costs ten times the proof's time on the host, or {narrower}"


def _difference(summary: dict[str, Any], other: dict[str, Any]) -> str:
    ours, theirs = summary["speed"][0], other["speed"][0]
    cycles, size = abs(theirs["cycles"] - ours["cycles"]), abs(other["flash_bytes"] - summary["flash_bytes"])
    return f"{cycles:,} cycles ({cycles / ours['cycles']:.0%}) on the {ours['board']} and {size:,} bytes"


def trust_notes(summary: dict[str, Any]) -> list[str]:
    notes = [
        "Measured error is the largest on rows that the fit did not use, and the largest found comes from a search of "
        "the ranges: neither is proven. A proven error holds for every answer with status 0.",
        "Proven: nothing inside the ranges clips."
        if summary["proven_never_to_clip"]
        else "Not proven that nothing inside the ranges clips; an answer that does is flagged.",
    ]
    if reason := summary["not_proven_because"]:
        notes.append(f"No error is proven, because {reason}.")
    if decision := summary["decision"]:
        threshold, margin = decision["rule"] == "threshold", summary["proven_margin"]
        rule = f"the second above {decision['threshold']:g}" if threshold else f"the {decision['rule']} score wins"
        lead = "the score is further from the threshold than" if threshold else "the best score leads by more than"
        notes.append(f"Classes ({rule}): {', '.join(decision['classes'])}.")
        notes.append(
            "No useful margin is proven for the choice of class."
            if margin is None or any(output["proof_is_loose"] for output in summary["outputs"])
            else f"Proven: the float network chooses the same class whenever {lead} {at_most(margin)}."
        )
    return notes


def size_note(summary: dict[str, Any]) -> str:
    to_start = {way: -(-size // 1024) for way, size in summary["heap_to_start"].items()}
    return (
        "Flash: {flash_bytes:,} bytes. RAM: about {ram_bytes:,} bytes, or {ram_bytes_from_romfs:,} from ROMFS, "
        "and about {kept} KB for uqff itself. Starting needs up to {deployed:,} KB of free heap after qff deploy, "
        "and {from_sources:,} KB from .py files."
    ).format(**summary, **to_start, kept=summary["uqff_bytes"] >> 10)


def _aligned(table: Table) -> str:
    if len(table) > _MOST_LINES:
        left_out = len(table) - _FIRST_LINES
        return f"{_aligned(table[:_FIRST_LINES])}\n... and {left_out:,} more, which qff inspect --json lists"
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def as_text(summary: dict[str, Any]) -> str:
    tables = [_aligned(table(summary)) for table in (inputs_table, layers_table, outputs_table)]
    tables[0] = "\n".join([tables[0], *loop_notes(summary)])
    opening = "\n".join(verdict_lines(summary))
    return "\n\n".join(
        [opening, *tables, "\n".join(trust_notes(summary)), _aligned(speed_table(summary)), size_note(summary)]
    )
