"""Answers the requests of ``link.py`` on the board. MicroPython source, typed at its prompt, so it is kept short.

A request is lines of ``#+text`` and then ``#=checksum``, which a prompt would take for comments. The last reply is
kept, so that a request can be repeated without being carried out twice.
"""

import sys


def checksum(data: bytes) -> int:
    # A remainder by a prime runs at the speed of C on every firmware. Some have neither hashlib nor crc32.
    return int.from_bytes(data + b"\1", "little") % 11400714819323198549


def define(source: str) -> None:
    exec(source, globals())


def answer(request: str) -> str:
    try:
        globals().get("feed_watchdog", int)()  # hardware.py defines it.
        _, name, arguments = eval(request)
        return repr((None, globals()[name](*arguments)))
    except Exception as error:
        return repr((type(error).__name__, str(error)))


def serve() -> None:
    request = answered = reply = ""
    print("<qff", "ready")
    while True:
        try:
            line = sys.stdin.readline()
            if line in ("", "#.\n") or "\3" in line:
                return
            if line[:2] == "#+":
                request += line[2:-1]
                continue
            number = str(checksum(request.encode()))
            if line[2:-1] != number:
                raise ValueError
            if number != answered:
                reply = answer(request)
                answered = number
            # In one write, which leaves a timer or a thread the least room to print into it.
            sys.stdout.write("<qff " + number + " " + str(checksum(reply.encode())) + " " + reply + "\n")
        except Exception as error:
            print("<qff", "again", type(error).__name__)
        request = ""
