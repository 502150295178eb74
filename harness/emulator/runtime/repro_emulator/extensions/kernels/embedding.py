"""Look tokens up in one device's share of the embedding."""

from __future__ import annotations

from torch import Tensor


def vocab_parallel_embedding(
    out: Tensor,
    input_ids: Tensor,
    weight: Tensor,
    org_vocab_start_index: int,
    org_vocab_end_index: int,
    num_org_vocab_padding: int,
    added_vocab_start_index: int,
    added_vocab_end_index: int,
) -> None:
    """Another device's token gives zeros. The rows of added tokens follow the padding."""
    added_row = org_vocab_end_index - org_vocab_start_index + num_org_vocab_padding
    out.zero_()
    for start, end, row in (
        (org_vocab_start_index, org_vocab_end_index, 0),
        (added_vocab_start_index, added_vocab_end_index, added_row),
    ):
        own = (input_ids >= start) & (input_ids < end)
        out[own] = weight[input_ids[own].long() - start + row]
