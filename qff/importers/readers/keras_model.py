"""Keras 2 and 3 models: ``.keras``, ``.h5`` or live. Reading a file needs neither Keras nor TensorFlow."""

import io
import json
import re
import tempfile
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from qff import limits
from qff.errors import QffError
from qff.importers.options import ImportOptions, listed
from qff.importers.readers import bare_weights, keras_layers, keras_recurrence, keras_settings
from qff.importers.readers.archives import check_archive
from qff.importers.readers.keras_graph import is_model, layers_of, model_outputs
from qff.importers.readers.keras_tracing import check_savable, without_python
from qff.importers.record.graph import ModelOutput
from qff.importers.record.operators import widened
from qff.importers.refusals import reader, unsupported

h5py = reader("h5py", "h5py")

_OF_TRAINING = re.compile(r"(optimizer(_weights)?|_?metrics|_?compiled?_(metrics|loss)|_loss_tracker)(/|$)")
# Names of layers without weights that --activations stands for, or that change nothing.
_NO_MORE_THAN_ACTIVATIONS = re.compile(
    r".*(input|(?<![a-z])act|re_?lu|elu|tanh|sigmoid|softmax|drop|noise|flatten|reshape|identity).*"
    r"|layers|(_layer_checkpoint_)?dependencies|top_level_model_weights|seed_generator"
)


def read(path: Path, options: ImportOptions) -> list[ModelOutput]:
    if h5py.is_hdf5(path):  # Keras 2 wrote HDF5 under either suffix.
        return _hdf5(path, options)
    check_archive(path)
    options.require_whole_model()
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        arrays = _contents(io.BytesIO(archive.read("model.weights.h5")))[0]
    _attach_by_class(config, {name.replace("\\", "/"): array for name, array in arrays.items()}, "")
    return model_outputs(config, version, options.state)


def from_live(model: Any, options: ImportOptions) -> list[ModelOutput]:
    if not hasattr(model, "save") or not model.built:
        raise QffError("this is not a built Keras model; give it an Input, or call it once")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder, "model.keras")
        model = without_python(model)
        check_savable(model)
        model.save(path)
        return read(path, options)


def _contents(source: Any) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The arrays, and the groups' attributes, by path. Links are not followed, so nothing outside the file is read."""
    arrays, attributes, size = {}, {}, 0

    def visit(name: str, item: Any) -> None:
        nonlocal size
        if _OF_TRAINING.match(name):
            return
        if isinstance(item, h5py.Group):
            attributes[name] = dict(item.attrs)
        elif item.external or item.is_virtual:
            raise QffError(f"{name!r} reads its values from another file")
        else:
            size += item.nbytes
            limits.check_limit(size, limits.MAX_MODEL_BYTES // 2, "bytes of weights")
            array = item[()]
            if item.dtype.kind == "V" and item.dtype.itemsize == 2:  # HDF5 has no bfloat16.
                array = array.view(reader("ml_dtypes", "ml_dtypes").bfloat16)
            arrays[name] = array

    with h5py.File(source, "r") as file:
        attributes[""] = dict(file.attrs)
        file.visititems(visit)
    return arrays, attributes


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _hdf5(path: Path, options: ImportOptions) -> list[ModelOutput]:
    arrays, attributes = _contents(path)
    if "model_config" not in attributes[""]:
        _refuse_lost_layers(arrays, attributes, options)
        is_keras = all(re.search(r"kernel(:0)?$|vars/0$", name) for name, array in arrays.items() if array.ndim == 2)
        return bare_weights.model_outputs(arrays, options, "in-out" if is_keras else None)
    options.require_whole_model()
    config = json.loads(_text(attributes[""]["model_config"]))
    for layer in layers_of(config):
        group = f"model_weights/{layer.get('name') or layer['config']['name']}"
        names = attributes.get(group, {}).get("weight_names", ())
        _attach_in_order(layer, [arrays[f"{group}/{_text(name)}"] for name in names])
    version = attributes[""].get("keras_version") or attributes["model_weights"]["keras_version"]
    return model_outputs(config, _text(version), options.state)


def _refuse_lost_layers(arrays: dict[str, Any], groups: dict[str, Any], options: ImportOptions) -> None:
    """A file of weights alone shows that a layer such as Rescaling was there, but not what it did."""
    scalings = (options.input_mean, options.input_std, options.output_scale, options.output_offset)
    filled = {name.rsplit("/", depth)[0] for name in arrays for depth in range(name.count("/") + 1)}
    for group in groups:
        name = group.rpartition("/")[2]
        if group in filled or name in ("", "vars") or _NO_MORE_THAN_ACTIVATIONS.fullmatch(name.lower()):
            continue
        is_given = re.match("rescaling|normalization", name) and any(given is not None for given in scalings)
        if not is_given and f"-{group}" not in (listed(options.output) or ()):
            raise QffError(
                f"the model has the layer {group!r}, and a file of weights does not say what that does; save the whole "
                'model as .keras. For layers that play no part in the output, see "Bare weights" in docs/models.md'
            )


def _attach_by_class(model: Any, arrays: dict[str, Any], prefix: str) -> None:
    """A .keras file names each layer's weights after its class and its place among the layers of that class."""
    old = f"{prefix}_layer_checkpoint_dependencies/"
    folder = old if any(name.startswith(old) for name in arrays) else f"{prefix}layers/"
    layers = [layer for layer in layers_of(model) if not keras_layers.is_operation(layer)]
    for layer, group in zip(layers, _groups(layers, arrays, folder, may_count_twice=folder == old), strict=True):
        if is_model(layer):
            _attach_by_class(layer, arrays, group)
        else:
            layer["arrays"] = _arrays_of(layer, arrays, group)


def _groups(layers: Sequence[Any], arrays: dict[str, Any], folder: str, may_count_twice: bool = False) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for layer in layers:
        name = re.sub(r"\W+", "", layer["class_name"].rpartition(">")[2])
        name = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()
        # Keras 2.13 counted each layer twice, which gives dense, dense_2, dense_4.
        counts_twice = may_count_twice and not any(path.startswith(f"{folder}{name}_1/") for path in arrays)
        number = seen[name] * (2 if counts_twice else 1)
        seen[name] += 1
        yield f"{folder}{name}_{number}/" if number else f"{folder}{name}/"


def _arrays_of(layer: Any, arrays: dict[str, Any], group: str) -> list[Any]:
    """With those of any layers inside it, in the order in which an .h5 file has them."""
    kind, config = layer["class_name"], layer["config"]
    if kind == "Bidirectional":
        forward, backward = keras_recurrence.directions_of(layer)
        inner = [(forward, f"{group}forward_layer/"), (backward, f"{group}backward_layer/")]
    elif kind == "TimeDistributed":
        inner = [(config["layer"], f"{group}layer/")]
    elif kind == "StackedRNNCells":
        inner = list(zip(config["cells"], _groups(config["cells"], arrays, f"{group}cells/"), strict=True))
    elif kind == "RNN":
        inner = [(config["cell"], f"{group}cell/")]
    else:
        folder = f"{group}cell/vars/" if kind in keras_settings.RECURRENT else f"{group}vars/"
        return [widened(arrays[f"{folder}{i}"]) for i in range(sum(path.startswith(folder) for path in arrays))]
    return [array for each, folder in inner for array in _arrays_of(each, arrays, folder)]


def _leaves(layer: Any, trainable: bool) -> Iterator[tuple[Any, bool]]:
    trainable = trainable and layer["config"].get("trainable", True)
    if is_model(layer):
        for inner in layers_of(layer):
            yield from _leaves(inner, trainable)
    else:
        yield layer, trainable


def _attach_in_order(layer: Any, arrays: list[Any]) -> None:
    """An .h5 file lists a nested model's weights as one: all that are trainable, and then the rest."""
    if not is_model(layer):
        layer["arrays"] = list(map(widened, arrays))
        return
    slots = []
    for leaf, trainable in _leaves(layer, True):
        if not keras_layers.is_known(leaf):
            raise unsupported(leaf["class_name"], "layer")
        leaf["arrays"] = []
        learnt, fixed = keras_layers.weight_counts(leaf)
        slots += [(not trainable, leaf)] * learnt + [(True, leaf)] * fixed
    if len(slots) != len(arrays):
        raise QffError(f"the weights of {layer['config']['name']!r} do not match its layers; save the model as .keras")
    for (_, leaf), array in zip(sorted(slots, key=lambda slot: slot[0]), arrays, strict=True):
        leaf["arrays"].append(widened(array))
