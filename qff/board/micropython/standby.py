# Left by qff deploy, to undo a swap.
"""Lies on the board as uqff.py during a swap. A folder hides a module of its name, so this is imported only if the
swap has stopped half-way, without a uqff folder. It then brings back the earlier set."""

import os
import sys

MODEL, NEW_HEADER = "", b""  # deploy.py fills these in. A model's header holds the checksum of the rest.


def _exists(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        if error.errno != 2:  # ENOENT
            raise
        return False
    return True


def _is_new_model() -> bool:
    with open(MODEL, "rb") as file:
        return file.read(len(NEW_HEADER)) == NEW_HEADER


def undo() -> None:
    """Can itself be interrupted, and run again."""
    if NEW_HEADER and _exists(MODEL) and _is_new_model():
        os.rename(MODEL, MODEL + "-undone")
    for name in (MODEL, "uqff"):
        if _exists(name + "-replaced") and not _exists(name):
            os.rename(name + "-replaced", name)
    os.remove("uqff.py")


def _adopt_earlier_set() -> None:
    """Where the flash can no longer be written, the earlier set is used where it lies."""
    try:  # noqa: SIM105
        undo()
    except OSError:
        pass
    del sys.modules["uqff"]
    search_path = sys.path[:]
    try:
        if _exists("uqff") or _exists("uqff-replaced"):
            uqff = __import__("uqff" if _exists("uqff") else "uqff-replaced")
        else:  # It may be in /lib, behind this file.
            sys.path[:] = [folder for folder in search_path if folder]
            uqff = __import__("uqff")
    finally:
        sys.path[:] = search_path
    sys.modules["uqff"] = uqff
    if _exists(MODEL + "-replaced") and _exists("uqff.py"):
        load, paths = uqff.load, (MODEL, os.getcwd().rstrip("/") + "/" + MODEL)

        def load_earlier(model: object, *arguments: object, **options: object) -> object:
            return load(
                MODEL + "-replaced" if isinstance(model, str) and model in paths else model, *arguments, **options
            )

        uqff.load = load_earlier  # type: ignore[attr-defined]
    globals().update({name: getattr(uqff, name) for name in dir(uqff)})  # A module has no __dict__ in 1.19.


if __name__ == "uqff":
    _adopt_earlier_set()
