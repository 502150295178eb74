"""SGLang's trees of drafted tokens. Node 0 is the last verified token, and parents come before children.

A tree is stored as each node's first child (`next_token`) and next sibling, with -1 for none. The operators'
parameters spell "retrieve" with one letter less.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from . import refuse

_WITH_CONTEXT, _PACKED = 0, 2


def _link(
    row: int, parents: Sequence[int], start: Tensor, positions: Tensor, links: Sequence[Tensor]
) -> Tensor:
    """Write one tree's positions and links. Gives for each node which nodes it sees."""
    size = len(parents)
    sees = torch.eye(size, dtype=torch.bool)
    children, siblings = [-1] * size, [-1] * size
    for node in range(1, size):
        sees[node] |= sees[parents[node]]
    for node in range(size - 1, 0, -1):
        siblings[node], children[parents[node]] = children[parents[node]], node
    positions.view(-1, size)[row] = start + sees.sum(dim=1) - 1
    for table, values in zip(links, (range(row * size, (row + 1) * size), children, siblings)):
        table[row] = torch.tensor(values)
    return sees


def build_tree_kernel_efficient(
    parent_list: Tensor,
    selected_index: Tensor,
    verified_seq_len: Tensor,
    tree_mask: Tensor,
    positions: Tensor,
    retrive_index: Tensor,
    retrive_next_token: Tensor,
    retrive_next_sibling: Tensor,
    topk: int,
    depth: int,
    draft_token_num: int,
    tree_mask_mode: int = _WITH_CONTEXT,
) -> None:
    """Candidates are numbered in groups of `topk` siblings, and `parent_list` has each group's parent."""
    refuse("build_tree_kernel_efficient", a_packed_mask=tree_mask_mode == _PACKED)
    links, mask, end = (
        (retrive_index, retrive_next_token, retrive_next_sibling),
        tree_mask.view(torch.bool),
        0,
    )
    for row, chosen in enumerate(selected_index.tolist()):
        above = [int(parent_list[row, number // topk]) if number >= topk else None for number in chosen]
        refuse("build_tree_kernel_efficient", an_orphan=not {*above} <= {None, *chosen})
        parents = [0, *(0 if parent is None else 1 + chosen.index(parent) for parent in above)]
        sees = _link(row, parents, verified_seq_len[row], positions, links)
        context = int(verified_seq_len[row]) if tree_mask_mode == _WITH_CONTEXT else 0
        start, end = end, end + draft_token_num * (context + draft_token_num)
        mask[start:end].view(draft_token_num, -1)[:, context:] = sees


def reconstruct_indices_from_tree_mask(
    tree_mask: Tensor,
    verified_seq_len: Tensor,
    positions: Tensor,
    retrive_index: Tensor,
    retrive_next_token: Tensor,
    retrive_next_sibling: Tensor,
    batch_size: int,
    draft_token_num: int,
) -> None:
    """A node's parent is the last earlier node that it sees."""
    links = retrive_index, retrive_next_token, retrive_next_sibling
    squares = tree_mask.flatten()[: batch_size * draft_token_num**2].view(batch_size, draft_token_num, -1)
    for row, square in enumerate(squares.tolist()):
        parents = [
            max((at for at in range(node) if sees[at]), default=-1) for node, sees in enumerate(square)
        ]
        refuse("reconstruct_indices_from_tree_mask", several_roots=-1 in parents[1:])
        _link(row, parents, verified_seq_len[row], positions, links)


def _descend(
    row: int, results: Sequence[Tensor], tree: Sequence[Tensor], takes: Callable[[int, int], bool]
) -> int:
    """From the root, go to the first child whose token its parent `takes`. Gives the last node."""
    predicts, accept_index, accept_token_num = results
    tokens, places, first_child, next_sibling = (table[row].tolist() for table in tree)

    def children(parent: int) -> Iterator[int]:
        child = first_child[parent]
        while child != -1:
            yield child
            child = next_sibling[child]

    path = [0]
    while len(path) < accept_index.shape[1]:
        child = next((child for child in children(path[-1]) if takes(path[-1], tokens[child])), None)
        if child is None:
            break
        predicts.view(-1)[places[path[-1]]] = tokens[child]
        path.append(child)
    accept_index[row, : len(path)] = torch.tensor([places[node] for node in path])
    accept_token_num[row] = len(path) - 1
    return path[-1]


def verify_tree_greedy(
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    retrive_index: Tensor,
    retrive_next_token: Tensor,
    retrive_next_sibling: Tensor,
    target_predict: Tensor,
) -> None:
    results = predicts, accept_index, accept_token_num
    tree = candidates, retrive_index, retrive_next_token, retrive_next_sibling

    def verify(row: int) -> None:
        wanted = target_predict.flatten()[retrive_index[row]].tolist()
        last = _descend(row, results, tree, lambda parent, token: bool(token == wanted[parent]))
        predicts.view(-1)[retrive_index[row, last]] = wanted[last]

    for row in range(len(candidates)):
        verify(row)


def tree_speculative_sampling_target_only(
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    retrive_index: Tensor,
    retrive_next_token: Tensor,
    retrive_next_sibling: Tensor,
    uniform_samples: Tensor,
    uniform_samples_for_final_sampling: Tensor,
    target_probs: Tensor,
    draft_probs: Tensor,
    threshold_single: float = 1.0,
    threshold_acc: float = 1.0,
    deterministic: bool = True,
) -> None:
    """Siblings share their parent's coin. The last token is drawn from what the refused ones leave."""
    results = predicts, accept_index, accept_token_num
    tree = candidates, retrive_index, retrive_next_token, retrive_next_sibling

    def verify(row: int) -> None:
        offered = [0.0] * candidates.shape[1]

        def takes(parent: int, token: int) -> bool:
            share = float(target_probs[row, parent, token])
            offered[parent] += share
            is_lucky = uniform_samples[row, parent] < offered[parent] / max(threshold_acc, 1e-9)
            if share > 0 and (is_lucky or share >= threshold_single):
                return True
            draft_probs[row, parent, token] = share
            return False

        last = _descend(row, results, tree, takes)
        is_complete = accept_token_num[row] == accept_index.shape[1] - 1
        sums = (target_probs[row, last] - draft_probs[row, last] * ~is_complete).clamp(min=0).cumsum(0)
        token = (sums <= uniform_samples_for_final_sampling[row] * sums[-1]).sum()
        predicts.view(-1)[retrive_index[row, last]] = token.clamp(max=len(sums) - 1)

    for row in range(len(candidates)):
        verify(row)
