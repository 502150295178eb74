"""A kernel that only triton-ascend would compile."""

import triton
import triton.language as tl
from triton.language.extra.cann.extension import extract_slice, get_element, insert_slice


@triton.jit
def shift(x, COLUMNS: tl.constexpr):
    places = x + tl.arange(0, 2)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    block = tl.load(places)
    part = extract_slice(block, offsets=(0, 1), sizes=(1, 2), strides=(1, 1)) * get_element(block, (1, 1))
    block = insert_slice(block, part, offsets=(1, 0), sizes=(1, 2), strides=(1, 1))
    tl.store(places, block + tl.argmax(block, 1)[:, None])
