"""The last section of a file: what only the host reads, as a deflated JSON object."""

import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import asdict, astuple
from decimal import ROUND_DOWN, ROUND_HALF_EVEN, ROUND_UP, Context
from typing import Any

import numpy as np

from qff.arrays import Floats
from qff.format.contents import Contents
from qff.network import Decision
from qff.origin import Origin
from qff.phrases import INPUTS_IN_A_LINE
from qff.program import IntegerLayer, Scale
from qff.program.typed_ranges import shortest_decimals
from qff.program.units import Counts
from qff.proof.result import Proof
from qff.verdict import Excess, Verdict

Notes = dict[str, Any]

_LARGEST = 1 << 26
# Deflate starts from this text, or the keys would be a noticeable part of a small file. It is part of the format.
_PRIMER = (
    b'"ranges":[true],"input_mean":["input_std":["input_clip":[["output_scale":["output_clip":[["input_names":true,'
    b'"classes":true,"state":{"output":"activations":"max_error":"proof_effort":0.0,"input_format":"output_format":'
    b',"origin":["0.1.0","",{"bits":16,"bits":8},[]]}'
    b'"input_counts":{"gain":[,"offset":["output_counts":"sigmoid"tanh"linear"relu",{"layers":[{"activation":"softmax",'
    b'"neurons":,"before":[[2.644147e-06],[0.0]],"after":[[1.192093e-07],[0.0]]}],"decision":{"rule":"highest",'
    b'"threshold":0.5},"measured_error":[0.000],"proof":{"found":[0.00],"loose":[0],"never_clips":false,"margin":null},'
    b'"verdict":{"budget":[0.01],"proven":false,"share_found":,"excess":{"output":,"in_probability":false,"error":0.0,'
    b'"inputs":[]},"answers_kicks":false,"made_up_rows":false}}true,'
)


def _short(values: Iterable[float], digits: int, rounding: str = ROUND_HALF_EVEN) -> list[float]:
    context = Context(digits, rounding)
    return [float(context.create_decimal(float(value))) for value in values]


def _shared(values: Iterable[float], digits: int = 7) -> list[float]:
    short = _short(values, digits)
    return short[:1] if len(set(short)) == 1 else short


def for_each(values: list[float], count: int) -> Floats:
    """A list of one number stands for them all."""
    return np.broadcast_to(np.array(values, np.float64), count)


def _scale_notes(scale: Scale) -> list[list[float]]:
    return [_shared(scale.step), _shared(scale.zero)]


def _layer_notes(layer: IntegerLayer) -> Notes:
    return {
        "activation": layer.scales.activation_name,
        "neurons": layer.operation.neurons,
        "before": _scale_notes(layer.scales.before),
        "after": _scale_notes(layer.scales.after),
    }


def _decision_notes(decision: Decision) -> Notes:
    notes = {"rule": decision.rule, "threshold": decision.threshold}
    return notes | {"first": decision.first} if decision.first else notes


def _counts_notes(counts: Counts | None) -> Notes | None:
    return {"gain": counts.gain.tolist(), "offset": counts.offset.tolist()} if counts else None


def _proof_notes(proof: Proof) -> Notes:
    steps = proof.step_bound and [bound and _short([bound], 3, ROUND_UP)[0] for bound in proof.step_bound]
    return {
        "found": _short(proof.found, 3, ROUND_DOWN),
        "loose": list(map(int, proof.loose)),
        "never_clips": proof.never_clips,
        "margin": proof.margin and _short([proof.margin], 3, ROUND_UP)[0],
    } | {key: note for key, note in (("reason", proof.reason), ("step_bound", steps)) if note}


def _verdict_notes(verdict: Verdict, is_graph: bool) -> Notes:
    notes: Notes = asdict(verdict) | {"budget": _shared(verdict.budget, 3)}
    notes["share_found"] = _short([verdict.share_found], 3, ROUND_UP if verdict.excess else ROUND_DOWN)[0]
    if verdict.excess:
        notes["excess"]["error"] = _short([verdict.excess.error], 3)[0]
        row = np.array(verdict.excess.inputs)
        if len(row) > INPUTS_IN_A_LINE:  # It could outweigh the model, and the report can search for it again.
            notes["excess"]["inputs"] = []
        elif is_graph and np.array_equal(row, row.astype(np.float32)):  # The board reads no more.
            notes["excess"]["inputs"] = shortest_decimals(row).tolist()
    return notes


def pack_notes(contents: Contents, is_graph: bool) -> bytes:
    program, proof, decision = contents.program, contents.proof, contents.decision
    notes = {
        "input_counts": _counts_notes(program.input_counts),
        "output_counts": _counts_notes(program.output_counts),
        "layers": [_layer_notes(layer) for layer in program.layers],
        "state": program.has_state and _scale_notes(program.state.scale),
        "stream": program.stream and asdict(program.stream),
        "decision": decision and _decision_notes(decision),
        "measured_error": contents.measured_error and _short(contents.measured_error, 3),
        "proof": proof and _proof_notes(proof),
        "verdict": contents.verdict and _verdict_notes(contents.verdict, is_graph),
        "origin": contents.origin and astuple(contents.origin),
    }
    text = json.dumps({key: note for key, note in notes.items() if note}, separators=(",", ":"))
    deflate = zlib.compressobj(9, wbits=-15, zdict=_PRIMER)
    return deflate.compress(text.encode()) + deflate.flush()


def unpack_notes(section: memoryview, version: int) -> Notes:
    notes = json.loads(zlib.decompressobj(wbits=-15, zdict=_PRIMER).decompress(section, _LARGEST))
    return _from_version_1(*notes) if version == 1 else {**notes}


def _from_version_1(layers: Any, counts: Any, rule: Any, measured_error: Any, proof: Any) -> Notes:
    """Its notes were an array."""

    def keyed(values: Any, *keys: str) -> Notes | None:
        return dict(zip(keys, values, strict=True)) if values else None

    return {
        "input_counts": keyed(counts[0], "gain", "offset"),
        "output_counts": keyed(counts[1], "gain", "offset"),
        "layers": [
            {"activation": name, "neurons": neurons, "before": scales[:2], "after": scales[2:]}
            for name, neurons, *scales in layers
        ],
        "decision": keyed(rule, "rule", "threshold"),
        "measured_error": measured_error,
        "proof": keyed(proof, "found", "loose", "never_clips", "margin"),
    }


def unpack_scale(note: list[list[float]], neurons: int) -> Scale:
    return Scale(*(for_each(values, neurons) for values in note))


def unpack_counts(note: Notes | None, count: int) -> Counts | None:
    return Counts(for_each(note["gain"], count), for_each(note["offset"], count)) if note else None


def unpack_origin(note: list[Any]) -> Origin:
    version, fingerprint, calibration, options, row_shape = note
    if not re.fullmatch(r"[\w.+!-]+ [0-9a-f]{20} [0-9a-f]*", " ".join([version, fingerprint, calibration])):
        raise ValueError("its origin is not a version and two digests")
    return Origin(version, fingerprint, calibration, {**options}, tuple(map(int, row_shape)))


def unpack_verdict(note: Notes | None, inputs: int, outputs: int) -> Verdict | None:
    if not note:
        return None
    if excess := note["excess"]:
        row = tuple(for_each(excess["inputs"], inputs).tolist()) if excess["inputs"] else ()
        excess = Excess(range(outputs)[excess["output"]], bool(excess["in_probability"]), float(excess["error"]), row)
    return Verdict(
        tuple(for_each(note["budget"], outputs).tolist()),
        bool(note["proven"]),
        float(note["share_found"]),
        excess or None,
        bool(note["answers_kicks"]),
        bool(note["made_up_rows"]),
    )
