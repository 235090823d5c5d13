"""The advection-diffusion solver. It knows amplitudes, but neither constraints nor actions."""
