"""3x3 convolutions on a CPU by Winograd's algorithm, compiled with Numba. Only `layers` imports PyTorch."""
