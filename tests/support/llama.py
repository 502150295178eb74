"""Llama's forward pass in plain numpy: what an engine must compute from a tiny model's files."""

import json

import numpy
from safetensors.numpy import load_file


class Llama:
    def __init__(self, folder, *, rotate=True):
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = {
            name.removesuffix(".weight"): values.astype(float)
            for name, values in load_file(folder / "model.safetensors").items()
        }
        self.rotate = rotate

    def greedy(self, prompt, count):
        """Give the new tokens, and the least lead of any over its runner-up."""
        tokens, leads = list(prompt), []
        for _ in range(count):
            scores = self.scores(tokens)
            tokens.append(int(scores.argmax()))
            leads.append(scores.max() - numpy.sort(scores)[-2])
        return tokens[len(prompt) :], min(leads)

    def scores(self, tokens):
        state = self.weights["model.embed_tokens"][tokens]
        for index in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{index}"
            state = state + self._attend(self._norm(state, f"{layer}.input_layernorm"), f"{layer}.self_attn")
            normed = self._norm(state, f"{layer}.post_attention_layernorm")
            gate, up = (self._project(normed, f"{layer}.mlp.{name}") for name in ("gate", "up"))
            state = state + self._project(gate / (1 + numpy.exp(-gate)) * up, f"{layer}.mlp.down")
        return self.weights["lm_head"] @ self._norm(state[-1], "model.norm")

    def _project(self, state, name):
        return state @ self.weights[f"{name}_proj"].T

    def _norm(self, state, name):
        mean_square = (state**2).mean(-1, keepdims=True)
        return state / numpy.sqrt(mean_square + self.config["rms_norm_eps"]) * self.weights[name]

    def _attend(self, state, name):
        length, size = len(state), self.config["hidden_size"] // self.config["num_attention_heads"]
        query, key, value = (
            self._project(state, f"{name}.{part}").reshape(length, -1, size).swapaxes(0, 1) for part in "qkv"
        )
        scores = self._turn(query) @ self._turn(key).swapaxes(1, 2) / size**0.5
        shares = numpy.exp(scores - scores.max()) * numpy.tri(length)
        mixed = shares / shares.sum(-1, keepdims=True) @ value
        return self._project(mixed.swapaxes(0, 1).reshape(length, -1), f"{name}.o")

    def _turn(self, heads):
        _, length, size = heads.shape
        speeds = self.config["rope_theta"] ** (-numpy.arange(0, size, 2) / size)
        angles = numpy.outer(numpy.arange(length), speeds) * self.rotate
        first, second = numpy.split(heads, 2, -1)
        cos, sin = numpy.cos(angles), numpy.sin(angles)
        return numpy.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
