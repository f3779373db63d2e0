import subprocess
import sys

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mgscale.models import winograd

CHANNELS = st.sampled_from([16, 48])


@given(st.integers(1, 4), CHANNELS, CHANNELS, st.integers(1, 45), st.integers(1, 45))
def test_values_and_gradients_are_those_of_a_plain_convolution(images, channels, outputs, height, width):
    torch.manual_seed(height)
    shapes = (images, channels, height, width), (outputs, channels, 3, 3)
    operands = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours, plain = winograd.Convolution.apply(*operands), F.conv2d(*operands, padding=1)
    other, bias = torch.randn_like(plain), torch.randn(outputs)
    fused = winograd.convolve(operands[0], winograd.transform_kernels(operands[1].detach()), bias, other, True)
    gradients = (torch.autograd.grad(y, operands, other) for y in (ours, plain))
    for found, expected in [
        (ours, plain),
        (fused, (plain + bias[:, None, None] + other).relu()),
        *zip(*gradients, strict=True),
    ]:
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * (1 + expected.abs().max().item()))


@given(st.sampled_from([1, 2]), st.integers(1, 3), st.integers(1, 70), st.integers(1, 90), st.integers(0, 5))
def test_either_stride_is_exact_on_an_even_background_with_specks(stride, images, height, width, specks):
    torch.manual_seed(width)
    x, weight, bias = torch.randn(16, 1, 1).repeat(images, 1, height, width), torch.randn(32, 16, 3, 3), torch.randn(32)
    x.view(-1)[torch.randint(x.numel(), (specks,))] = 9
    plain = F.conv2d(x, weight, bias, stride, 1)
    other = torch.randn_like(plain)
    found = winograd.convolve(x, winograd.transform_kernels(weight, stride), bias, other)
    torch.testing.assert_close(found, plain + other, rtol=0, atol=2e-3)


def test_a_value_that_is_not_finite_passes_the_relu():
    x = torch.full((1, 16, 4, 4), torch.nan)
    assert winograd.convolve(x, torch.ones(36, 1, 16, 16), torch.zeros(16), relu=True).isnan().all()


def test_a_worker_with_one_thread_keeps_one():
    script = """import torch; from mgscale.models.winograd import convolve
torch.set_num_threads(1)
convolve(torch.ones(1, 16, 4, 4), torch.ones(36, 1, 16, 16), torch.ones(16))
print(torch.get_num_threads())"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"1"
