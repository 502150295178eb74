"""What CUDA and Ascend share: the parts of PyTorch that stand between an engine and its device."""
