"""The network architectures, their weights, and the file formats of weights."""
