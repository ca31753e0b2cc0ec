"""Talking to a board, through mpremote."""
