"""Deploying to a board and verifying there, over its serial port."""
