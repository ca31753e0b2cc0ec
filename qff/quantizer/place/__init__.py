"""The last phase: where in the board's memory each layer's codes lie."""
