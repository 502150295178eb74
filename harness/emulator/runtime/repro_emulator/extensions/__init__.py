"""The engines' native extensions: their schemas stay real, and their kernels are plain PyTorch."""
