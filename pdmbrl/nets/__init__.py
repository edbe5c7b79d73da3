"""Networks, their explicit gradients and kernels, and optimisers. This package knows no RL."""
