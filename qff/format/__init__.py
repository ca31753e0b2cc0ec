"""The .qff file, to and from the host's objects. The parser itself is the board's: ``uqff.layout``."""
