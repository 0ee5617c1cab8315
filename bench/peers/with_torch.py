"""PyTorch, torch.compile and Triton."""

import math
import os

# Several of these processes compile side by side, so none needs a pool of its own.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
import triton
import triton.language as tl
from torch.nn.functional import rms_norm

import clocks
from chain import eight_maps

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
EPS = 1e-6


def start(ordinal):
    torch.cuda.set_device(ordinal)
    return f"PyTorch {torch.__version__}, Triton {triton.__version__}"


def release():
    torch.cuda.empty_cache()


def random(dtype, *shape):
    """Numbers from ±0.5 to ±2, as lib/replay.lua draws."""
    signs = torch.empty(shape, device="cuda", dtype=DTYPES[dtype]).bernoulli_().mul_(2).sub_(1)
    return signs.mul_(torch.empty_like(signs).uniform_(0.5, 2))


def compiled(function):
    """The function, compiled anew for each shape."""
    torch._dynamo.config.recompile_limit = 99  # beyond which it would run eagerly
    return torch.compile(function, dynamic=False, fullgraph=True)


def record():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def on_device(call, inputs):
    """`inputs` has a tuple of arguments for each set."""
    call(*inputs[0])  # compiles and tunes, which a capture is no time for
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [call(*arguments) for arguments in inputs]
    return clocks.device(graph.replay, record, lambda a, b: a.elapsed_time(b), inputs, outputs)


def on_rows(call, rows, width, dtype, sets, arrays=1):
    """Times a call that takes so many arrays of one shape, and then a weight."""
    weight = random(dtype, width)
    inputs = [(*(random(dtype, rows, width) for _ in range(arrays)), weight) for _ in range(sets)]
    return on_device(call, inputs)


# ---- RMSNorm -------------------------------------------------------------------------------------


def inverse_rms(x):
    return torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPS)


def plain_norm(x, weight):
    wide = x.float()
    return (wide * inverse_rms(wide) * weight.float()).to(x.dtype)


def plain_backward(dy, x, weight):
    """Spelt out, so that it starts from the same arrays as gpu.rmsnorm_backward."""
    wide, slope = x.float(), dy.float()
    scale = inverse_rms(wide)
    normal, weighted = wide * scale, slope * weight.float()
    dx = (weighted - normal * (weighted * normal).mean(-1, keepdim=True)) * scale
    return dx.to(x.dtype), (slope * normal).sum(0).to(weight.dtype)


@triton.jit
def norm_kernel(x, weight, y, width, eps, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < width
    row = tl.program_id(0).to(tl.int64) * width
    values = tl.load(x + row + column, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / width + eps)
    gain = tl.load(weight + column, inside).to(tl.float32)
    tl.store(y + row + column, values * scale * gain, inside)


def with_triton(x, weight):
    rows, width = x.shape
    y, block = torch.empty_like(x), triton.next_power_of_2(width)
    norm_kernel[(rows,)](x, weight, y, width, EPS, block, num_warps=min(32, max(1, block // 512)))
    return y


def norm(*shape):
    return on_rows(lambda x, weight: rms_norm(x, weight.shape, weight, EPS), *shape)


def compiled_norm(*shape):
    return on_rows(compiled(plain_norm), *shape)


def triton_norm(*shape):
    return on_rows(with_triton, *shape)


def scattered(dtype, *shape):
    """The numbers of `scattered` in sections/accuracy.lua."""
    i = torch.arange(math.prod(shape), device="cuda").view(shape)
    return (((i * i % 65521 * 40503 + i) % 65521).float() / 16384 - 2).to(DTYPES[dtype])


def norm_error(rows, width, dtype):
    x, weight = scattered(dtype, rows, width), scattered(dtype, width)
    exact = x.double() * inverse_rms(x.double()) * weight.double()
    error = ((rms_norm(x, (width,), weight, EPS).double() - exact).norm() / exact.norm()).item()
    return lambda: error


def compiled_backward(*shape):
    return on_rows(compiled(plain_backward), *shape, arrays=2)


# ---- Other operations ----------------------------------------------------------------------------


def norm_call(rows, width, count):
    x, weight, axes = random("f32", rows, width), random("f32", width), (width,)
    return clocks.host(lambda: rms_norm(x, axes, weight, EPS), torch.cuda.synchronize, count)


def add_call(rows, width, count):
    x, y = random("f32", rows, width), random("f32", rows, width)
    return clocks.host(lambda: y.add_(x, alpha=1e-3), torch.cuda.synchronize, count)


def compiled_chain(n, sets):
    call = compiled(lambda t: eight_maps(t, torch.sqrt))
    return on_device(call, [(random("f32", n),) for _ in range(sets)])
