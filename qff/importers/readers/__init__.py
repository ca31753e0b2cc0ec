"""One module for each format. A reader runs its model on a Tensor, and decides nothing about layers."""
