"""How the proof gives up."""


class Unprovable(Exception):
    """The program breaks an assumption of the proof, so there is no bound. Users read the reason."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def assume(holds: object, otherwise: str) -> None:
    if not holds:
        raise Unprovable(otherwise)
