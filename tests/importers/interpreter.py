"""LiteRT's reference kernels, on rows in real units."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def on_grid(values, detail):
    scale, zero = detail["quantization"]
    if not scale:
        return values.astype(detail["dtype"])
    codes = np.iinfo(detail["dtype"])
    return np.clip(np.rint(values / scale) + zero, codes.min, codes.max).astype(detail["dtype"])


def interpreted(path, sequences):
    """``sequences`` is (sequences, steps, inputs), and each has a fresh interpreter."""
    answers = []
    for sequence in sequences:
        interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        interpreter.allocate_tensors()
        (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
        scale, zero = y["quantization"]
        for row in sequence:
            interpreter.set_tensor(x["index"], on_grid(row, x).reshape(x["shape"]))
            interpreter.invoke()
            answers.append((interpreter.get_tensor(y["index"]).ravel().astype(float) - zero) * (scale or 1))
    return np.reshape(answers, (*sequences.shape[:2], -1))


def assert_like_interpreter(network, path, sequences, share):
    """What is left is the file's own rounding, as a share of the answers' spread."""
    expected = interpreted(path, sequences)
    assert np.ptp(expected, axis=(0, 1)).max() > 1e-2, "a constant answer would show nothing"
    np.testing.assert_allclose(
        network.predict(sequences), expected, rtol=0, atol=share * np.ptp(expected), err_msg=path
    )
