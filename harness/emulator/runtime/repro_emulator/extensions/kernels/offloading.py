"""SGLang's copies of cache rows between the device and the host. Template arguments, as C++ text, come first.

A table of addresses has one for each layer. The variants for latent attention have no values to copy.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ...pytorch.device import HostTensor, at_address


def _rows(address: int, indices: Tensor, size: int, stride: int) -> Tensor:
    return at_address(address, torch.uint8, (int(indices.max()) + 1, size), (stride, 1))


def launch_one_mla(target: Tensor, places: Tensor, source: Tensor, rows: Tensor) -> None:
    target.view(torch.uint8)[places.long()] = source.view(torch.uint8)[rows.long()]


def launch_one(
    keys_to: Tensor, values_to: Tensor, places: Tensor, keys: Tensor, values: Tensor, rows: Tensor
) -> None:
    launch_one_mla(keys_to, places, keys, rows)
    launch_one_mla(values_to, places, values, rows)


def launch_all_mla(
    template: Sequence[str],
    targets: Tensor,
    places: Tensor,
    sources: Tensor,
    rows: Tensor,
    source_stride: int,
    target_stride: int,
) -> None:
    size = int(template[0])
    for target, source in zip(targets.tolist(), sources.tolist()) if len(rows) else ():
        launch_one_mla(
            _rows(target, places, size, target_stride), places, _rows(source, rows, size, source_stride), rows
        )


def launch_all(
    template: Sequence[str],
    keys_to: Tensor,
    values_to: Tensor,
    places: Tensor,
    keys: Tensor,
    values: Tensor,
    rows: Tensor,
    source_stride: int,
    target_stride: int,
) -> None:
    for targets, sources in ((keys_to, keys), (values_to, values)):
        launch_all_mla(template, targets, places, sources, rows, source_stride, target_stride)


def launch_all_mla_lf_pf_staged(
    target: HostTensor, places: HostTensor, staging: Tensor, pages: Tensor, sources: Tensor, page_size: int
) -> None:
    """From a cache for each layer to one of [token, layer, size]. `pages` has the first row of each page."""
    rows, places = (
        (firsts.long()[:, None] + torch.arange(page_size)).flatten()
        for firsts in (pages, places[::page_size])
    )
    size = target.shape[2] * target.element_size()
    for layer, source in enumerate(sources.tolist()) if len(rows) else ():
        launch_one_mla(target[:, layer], places, _rows(source, rows, size, size), rows)


def launch_all_lf_pf_staged(
    keys_to: HostTensor,
    values_to: HostTensor,
    places: HostTensor,
    key_staging: Tensor,
    value_staging: Tensor,
    pages: Tensor,
    keys: Tensor,
    values: Tensor,
    page_size: int,
) -> None:
    launch_all_mla_lf_pf_staged(keys_to, places, key_staging, pages, keys, page_size)
    launch_all_mla_lf_pf_staged(values_to, places, value_staging, pages, values, page_size)
