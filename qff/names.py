"""What inputs and outputs are called when nothing names them. A graph's file leaves these out, and uqff makes them."""


def default_names(count: int) -> tuple[str, ...]:
    """Of inputs."""
    return tuple(f"x{index}" for index in range(count))


def default_output_names(count: int) -> tuple[str, ...]:
    return tuple(f"y{index}" for index in range(count))
