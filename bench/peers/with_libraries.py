"""Eager PyTorch's calls of cuBLAS, cuFFT, cuDNN and CUB."""

import torch
from torch.nn.functional import conv2d, conv3d

from with_torch import DTYPES, on_device, on_host, release, start  # serve.py calls the last two


def channels_last(*arrays):
    return [x.movedim(-1, 1) for x in arrays]


def conv(x, weight):
    convolve = conv2d if weight.dim() == 4 else conv3d
    return convolve(x, weight, padding=weight.shape[2] // 2)


def gradients(dy, x, weight):
    padding, wanted = [weight.shape[2] // 2] * 2, [True, True, False]
    return torch.ops.aten.convolution_backward(
        dy, x, weight, None, [1, 1], padding, [1, 1], False, [0, 0], 1, wanted
    )


CALLS = {
    "matmul": torch.matmul,
    "transposed": lambda a, b: torch._int_mm(a, b.mT) if a.dtype == torch.int8 else a @ b.mT,
    "linear_gelu": lambda a, b, bias: torch._addmm_activation(bias, a, b.mT, use_gelu=True),
    "fft": torch.fft.fft,
    "ifft2": torch.fft.ifft2,
    "rfft": torch.fft.rfft,
    "irfft": torch.fft.irfft,
    "conv": conv,
    "conv_nhwc": lambda *arrays: conv(*channels_last(*arrays)),
    "conv3d": conv,
    "conv_ndhwc": lambda *arrays: conv(*channels_last(*arrays)),
    "gradients_nhwc": lambda *arrays: gradients(*channels_last(*arrays)),
    "sort": lambda x: x.sort(stable=True),
    "scan": lambda x: x.cumsum(-1),
    "scan_columns": lambda x: x.cumsum(0),
}


def operand(dtype, text):
    shape = [int(extent) for extent in str(text).split("x")]
    if dtype == "i8":
        return torch.randint(-128, 128, shape, device="cuda", dtype=torch.int8)
    return torch.randn(shape, device="cuda", dtype=DTYPES[dtype])


def call(sets, name, dtype, *shapes):
    return on_device(CALLS[name], [[operand(dtype, text) for text in shapes] for _ in range(sets)])


def small_product(count):
    return on_host(torch.mm, [(64, 64)] * 2, count)


def small_product_into(count):
    return on_host(lambda a, b, out: torch.mm(a, b, out=out), [(64, 64)] * 3, count)
