"""PyTorch's twins of the calls in sections/indexing.lua. Each makes one set of inputs, and returns
the ways in which PyTorch can do the work on them."""

import torch

import clocks
import with_torch
from with_torch import DTYPES, on_device, random, release  # serve.py calls release


def start(ordinal):
    torch.set_default_device(f"cuda:{ordinal}")
    return with_torch.start(ordinal)


def draw_indices(bins, count, order):
    return torch.randint(bins, (count,)) if order == "random" else torch.arange(count) * bins // count


def take(dtype, rows, width, count, order):
    x, wide = random(dtype, rows, width).squeeze(1), draw_indices(rows, count, order)
    narrow = wide.int()
    return [lambda: x.index_select(0, narrow), lambda: x.index_select(0, wide), lambda: x[wide]]


def put(op, dtype, rows, width, count, order):
    x, values = torch.zeros(rows, width, dtype=DTYPES[dtype]), random(dtype, count, width)
    wide = draw_indices(rows, count, order)
    narrow, spread = wide.int(), wide[:, None].expand(count, width)
    return {
        "set": [
            lambda: x.index_copy_(0, wide, values),
            lambda: x.index_put_((wide,), values),
            lambda: x.scatter_(0, spread, values),
        ],
        "add": [lambda: x.index_add_(0, narrow, values), lambda: x.scatter_add_(0, spread, values)],
        "max": [
            lambda: x.zero_().index_reduce_(0, narrow, values, "amax"),
            lambda: x.zero_().scatter_reduce_(0, spread, values, "amax"),
        ],
    }[op]


def bincount(dtype, bins, count, order):
    """torch.bincount waits for the GPU to find the number of bins, so histc stands in for it."""
    x = draw_indices(bins, count, order).to(torch.uint8 if dtype == "u8" else DTYPES[dtype])
    one = torch.ones(1, dtype=torch.int32).expand(count)
    if dtype == "u8":  # the counts of histc have the type of its input
        return [lambda: x.int().histc(bins, 0, bins)]
    return [
        lambda: x.histc(bins, 0, bins),
        lambda: torch.zeros(bins, dtype=torch.int32).index_add_(0, x, one),
    ]


def nonzero(count, percent):
    mask = torch.randint(100, (count,), dtype=torch.uint8) < percent
    return [lambda: mask.nonzero_static(size=count * (percent + 1) // 100)]


def topk(dtype, rows, width, k, order):
    x = torch.randn(rows, width, dtype=DTYPES[dtype])
    if order == "sorted":
        x.copy_(torch.arange(width))
    return [lambda: x.topk(k)]


def concat(dtype, parts, rows, width, dim):
    arrays = [random(dtype, rows, width) for _ in range(parts)]
    return [lambda: torch.cat(arrays, dim - 1)]


def fastest(sets, name, *arguments):
    """Tries each way on one set, and returns a sampler of the fastest on all the sets."""
    ways = list(zip(*(globals()[name](*arguments) for _ in range(sets))))

    def sampler(calls):
        return on_device(lambda call: call(), [(call,) for call in calls])

    return sampler(min(ways, key=lambda calls: sampler(calls[:1])()) if len(ways) > 1 else ways[0])


def waiting_nonzero(count):
    mask = torch.randint(100, (count,), dtype=torch.uint8) < 50
    return clocks.wall(mask.nonzero, torch.cuda.synchronize)
