"""Has transformers' own classes make a small model. It runs in an environment of its own, which has torch.

It imports nothing of the harness. `..workshop` starts it, and `..weights` seeds what it writes.
"""
