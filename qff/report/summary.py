"""The facts about a model that ``inspect``, ``quantize`` and ``report`` show."""

from dataclasses import asdict, replace
from typing import Any

from qff import cost
from qff.format.writer import encode
from qff.model import Model
from qff.program import Program
from qff.program.stages import Dense, Maximum, Normalise, Operation
from qff.program.units import Counts
from qff.program.walk import visits
from uqff.layout import Layout


def _counts(counts: Counts | None, index: int) -> dict[str, float] | None:
    return {"gain": float(counts.gain[index]), "offset": float(counts.offset[index])} if counts else None


def _speed(file: Layout, core: cost.Core) -> dict[str, Any]:
    cycles = cost.cycles(file, core)
    return {
        "board": core.board,
        "backend": core.backend,
        "megahertz": core.megahertz,
        "cycles": cycles,
        "microseconds": round(cycles / core.megahertz, 1),
        "hertz": int(core.megahertz * 1e6 / cycles),
        "assumed_timings": core.assumed,
    }


def _verdict(model: Model) -> dict[str, Any] | None:
    if not (verdict := model.verdict):
        return None
    over = verdict.excess and asdict(verdict.excess) | {"output": model.output_names[verdict.excess.output]}
    return {
        "state": "proven" if verdict.proven else "over" if over else "not proven",
        "share_of_budget_found": verdict.share_found,
        "over_at": over,
        "answers_kicks": verdict.answers_kicks,
        "made_up_rows": verdict.made_up_rows,
    }


def _layers(program: Program) -> list[dict[str, Any]]:
    operations = [layer.operation for layer in program.layers]
    all_dense = all(isinstance(stage, Dense) and stage.windows.positions == 1 for stage in operations)
    turns = {layer: turn + 1 for stage, layer, turn in visits(program.stages) if isinstance(stage, Operation)}
    layers = []
    for index, (stage, _, scales, *_) in enumerate(program.layers):
        about = {"inputs": stage.windows.addresses[0].size, "outputs": stage.neurons}
        more = {"operation": type(stage).__name__.lower(), "positions": stage.windows.positions * turns[index]}
        bits = None if isinstance(stage, Maximum | Normalise) else stage.bits
        layers.append(about | {"activation": scales.activation_name, "bits": bits} | ({} if all_dense else more))
    return layers


def _at_width(model: Model, bits: int) -> dict[str, Any]:
    """Size and time follow from the shape alone, so a program of zeros stands in."""
    stages = tuple(
        replace(stage, bits=bits, weights=0 * stage.weights) if isinstance(stage, Dense) else stage
        for stage in model.program.stages
    )
    data = encode(replace(model.contents, program=replace(model.program, stages=stages)))
    speed = [_speed(Layout(memoryview(data)), core) for core in cost.CORES]
    return {"bits": bits, "flash_bytes": len(data), "speed": speed}


def summarize(model: Model) -> dict[str, Any]:
    program, proof, file = model.program, model.proof, Layout(memoryview(model.data))
    widths = {stage.bits for stage in program.stages if isinstance(stage, Dense)}
    return {
        "format": model.version,
        "verdict": _verdict(model),
        "inputs": [
            {"name": name, "range": ends, "counts": _counts(program.input_counts, i)}
            for i, (name, ends) in enumerate(zip(model.input_names, model.input_ranges.tolist(), strict=True))
        ],
        "outputs": [
            {
                "name": name,
                "proven_error": proof.bound[i] if proof else None,
                "proven_step_error": proof.step_bound[i] if proof and proof.step_bound else None,
                "proof_is_loose": proof.loose[i] if proof else None,
                "largest_error_found": proof.found[i] if proof else None,
                "budget": model.verdict.budget[i] if model.verdict else None,
                "measured_error": model.measured_error[i] if model.measured_error else None,
                "counts": _counts(program.output_counts, i),
            }
            for i, name in enumerate(model.output_names)
        ],
        "layers": _layers(program),
        "states": len(program.state.initial),
        "stream": program.stream and asdict(program.stream),
        "input_format": program.input_format and str(program.input_format),
        "output_format": program.output_format and str(program.output_format),
        "decision": asdict(model.decision) if model.decision else None,
        "not_proven_because": proof.reason if proof else "the proof was skipped",
        "proven_margin": proof.margin if proof else None,
        "proven_never_to_clip": bool(proof and proof.never_clips),
        "flash_bytes": len(model.data),
        "ram_bytes": len(model.data) + cost.working_bytes(file),
        "ram_bytes_from_romfs": cost.working_bytes(file),
        "uqff_bytes": cost.uqff_bytes(file),
        "heap_to_start": cost.heap_to_start(file)._asdict(),
        "speed": [_speed(file, core) for core in cost.CORES],
        "other_widths": [_at_width(model, bits) for bits in (8, 16) if {bits} != widths],
    }
