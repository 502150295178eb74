"""PyTorch keeps its device tensors. Each operator runs its CPU kernel over the same memory."""
