"""PyTorch, torch.compile and Triton."""

import functools
import math
import operator
import os

# Several of these processes compile in parallel, so none needs a pool of compiler processes.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch
import triton
import triton.language as tl
from torch.nn.functional import rms_norm

import clocks
from chain import eight_maps

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "c64": torch.complex64,
    "i32": torch.int32,
    "i64": torch.int64,
}
EPS = 1e-6


def start(ordinal):
    torch.cuda.set_device(ordinal)
    torch.backends.cudnn.benchmark = True  # cuDNN times its algorithms, and keeps the fastest
    return f"PyTorch {torch.__version__}, Triton {triton.__version__}"


def release():
    torch.cuda.empty_cache()


def random(dtype, *shape):
    """Numbers from ±0.5 to ±2, as lib/replay.lua draws."""
    signs = torch.empty(shape, device="cuda", dtype=DTYPES[dtype]).bernoulli_().mul_(2).sub_(1)
    return signs.mul_(torch.empty_like(signs).uniform_(0.5, 2))


def compiled(function, mode):
    """Compiles the function separately for each shape, in one of torch.compile's modes."""
    torch._dynamo.config.recompile_limit = 99  # the default of 8 is fewer than there are shapes
    return torch.compile(function, dynamic=False, fullgraph=True, mode=mode)


def record():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


@torch.inference_mode()
def on_host(call, shapes, count):
    """Times the host's share of a call on f32 tensors of these shapes, without autograd's work."""
    bound = functools.partial(call, *(random("f32", *shape) for shape in shapes))
    return torch.inference_mode()(clocks.host(bound, torch.cuda.synchronize, count))


def on_device(call, inputs):
    """Times a call in a CUDA graph. `inputs` has a tuple of arguments for each set."""
    call(*inputs[0])  # compiles and tunes, which is not allowed during a capture
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [call(*arguments) for arguments in inputs]
    return clocks.device(graph.replay, record, lambda a, b: a.elapsed_time(b), inputs, outputs)


def on_rows(call, rows, width, dtype, sets, arrays=1):
    """Times a call that takes `arrays` arrays of one shape, and then a weight."""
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
    """The gradient's formula, which starts from the same arrays as gpu.rmsnorm_backward."""
    wide, gradient = x.float(), dy.float()
    scale = inverse_rms(wide)
    normal, weighted = wide * scale, gradient * weight.float()
    dx = (weighted - normal * (weighted * normal).mean(-1, keepdim=True)) * scale
    return dx.to(x.dtype), (gradient * normal).sum(0).to(weight.dtype)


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


def compiled_norm(mode, *shape):
    return on_rows(compiled(plain_norm, mode), *shape)


def triton_norm(*shape):
    return on_rows(with_triton, *shape)


def test_values(dtype, *shape):
    """The same numbers as `test_values` in sections/accuracy.lua."""
    i = torch.arange(math.prod(shape), device="cuda").view(shape)
    return (((i * i % 65521 * 40503 + i) % 65521).float() / 16384 - 2).to(DTYPES[dtype])


def norm_error(rows, width, dtype):
    x, weight = test_values(dtype, rows, width), test_values(dtype, width)
    exact = x.double() * inverse_rms(x.double()) * weight.double()
    error = ((rms_norm(x, (width,), weight, EPS).double() - exact).norm() / exact.norm()).item()
    return lambda: error


def compiled_backward(mode, *shape):
    return on_rows(compiled(plain_backward, mode), *shape, arrays=2)


# ---- Other operations ----------------------------------------------------------------------------


def norm_call(rows, width, count):
    axes = (width,)
    return on_host(lambda x, weight: rms_norm(x, axes, weight, EPS), [(rows, width), axes], count)


def add_call(rows, width, count):
    return on_host(lambda x, y: y.add_(x, alpha=1e-3), [(rows, width)] * 2, count)


def sum_call(rows, width, count):
    return on_host(operator.add, [(rows, width)] * 2, count)


def compiled_chain(mode, n, sets):
    call = compiled(lambda t: eight_maps(t, torch), mode)
    return on_device(call, [(random("f32", n),) for _ in range(sets)])
