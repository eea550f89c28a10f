"""Run by test_tuned.py, each in a process of its own."""

import functools
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from ldlage.inference import forward
from ldlage.models import conv_pool, fast_geinet, networks


def same_function():
    """In Triton's interpreter, which has no bf16, and traced whole as torch.compile traces it."""
    for kernel in (conv_pool.forward_kernel, conv_pool.backward_kernel):
        kernel.configs = conv_pool.TILES[-1:]  # with a choice, Triton would time them on a GPU
    conv_pool.PARTS = 4
    torch.manual_seed(0)
    network, x, target = (
        networks.build("geinet", (128, 88, 1), 101).eval(),
        torch.rand(2, 1, 128, 88),
        torch.rand(2, 101),
    )
    rewritten = torch.compile(functools.partial(fast_geinet.forward, network), backend="aot_eager", fullgraph=True)
    outcomes = []
    for function in (network, rewritten):
        logits = function(x)
        outcomes.append([logits, *torch.autograd.grad((logits * target).sum(), list(network.parameters()))])
    for plain, fast in zip(*outcomes, strict=True):
        assert (plain - fast).norm() < 2e-3 * plain.norm()

    with torch.inference_mode():
        assert forward.rewrite_agrees(network, x)
        fast_geinet.features = lambda network, x, right=fast_geinet.features: right(network, x.flip(2))
        other = networks.build("geinet", (128, 88, 1), 101).eval()
        other.fc4.weight.mul_(100)
        assert not forward.rewrite_agrees(other, x)


def compiles_for_h100():
    types = {"winners": "*i8", "sums": "*fp32", "M": "i32", "BM": "constexpr", "PARTS": "constexpr"}
    forward, backward = conv_pool.forward_kernel.fn, conv_pool.backward_kernel.fn
    for kernel, floats in ((forward, "*bf16"), (forward, "*fp16"), (backward, "*bf16")):
        signature = {name: types.get(name, floats) for name in kernel.arg_names}
        constants = {name: value for name, value in {"BM": 128, "PARTS": conv_pool.PARTS}.items() if name in signature}
        compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
        assert "mma" in compiled.asm["ptx"]


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed")
