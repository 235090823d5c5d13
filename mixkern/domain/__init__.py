"""The grid, its boundaries, Fourier modes and norms, in NumPy."""
