import random

import pytest
import torch

from support.lowered import assert_agrees, lowered

NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def signal(name, *shape):
    takes_complex = name not in ("rfft", "ihfft") and random.random() < 0.7
    return torch.randn(shape, dtype=torch.complex64 if takes_complex else torch.float32)


def norm():
    return random.choice([None, "forward", "backward", "ortho"])


@pytest.mark.parametrize("name", NAMES)
def test_one_axis(name):
    for n in (None, 1, 4, 11):
        assert_agrees(getattr(torch.fft, name), signal(name, 5, 6, 7), n, random.randint(-3, 2), norm())


@pytest.mark.parametrize("name", NAMES)
def test_several_axes(name):
    assert_agrees(getattr(torch.fft, f"{name}2"), signal(name, 2, 6, 5), norm=norm())
    assert_agrees(getattr(torch.fft, f"{name}n"), signal(name, 3, 4, 5))
    assert_agrees(getattr(torch.fft, f"{name}n"), signal(name, 3, 4, 5), s=(6, 3), norm=norm())
    assert_agrees(getattr(torch.fft, f"{name}n"), signal(name, 3, 4, 5), s=(-1, 7), dim=(2, 0), norm=norm())


def test_a_long_length_that_is_no_power_of_two():
    assert_agrees(torch.fft.rfft, torch.randn(2, 16000))


def test_real_bins_have_an_exact_phase():
    x = -torch.rand(50, 12)
    assert torch.equal(lowered(torch.fft.rfft, x).angle()[:, [0, 6]], torch.fft.rfft(x).angle()[:, [0, 6]])


def framing():
    n_fft = random.choice([16, 15, 40])
    win_length = random.choice([n_fft, n_fft - 3])
    return {
        "n_fft": n_fft,
        "hop_length": random.choice([None, 1, 5]),
        "win_length": win_length,
        "window": torch.hamming_window(win_length),
        "normalized": random.random() < 0.5,
    }


@pytest.mark.parametrize("case", range(12))
def test_stft(case):
    x = torch.randn(random.choice([(90,), (3, 101)]), dtype=torch.complex64 if case % 4 == 3 else torch.float32)
    options = {"center": case % 3 > 0, "pad_mode": random.choice(["reflect", "constant"]), **framing()}
    assert_agrees(torch.stft, x, onesided=False if case % 2 else None, return_complex=True, **options)


@pytest.mark.parametrize("case", range(12))
def test_istft(case):
    options, onesided = framing(), case % 3 > 0
    spectrum = torch.stft(
        torch.randn(random.choice([(90,), (3, 101)])), onesided=onesided, return_complex=True, **options
    )
    spectrum = spectrum * torch.randn_like(spectrum)
    length, is_complex = random.choice([None, 50, 88]), case % 6 == 0
    assert_agrees(torch.istft, spectrum, length=length, return_complex=is_complex, **options)


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett", "kaiser"])
def test_windows(name):
    for length in (1, 2, 7, 400):
        assert_agrees(getattr(torch, f"{name}_window"), length, periodic=random.random() < 0.5, dtype=torch.float64)
    assert_agrees(torch.hamming_window, 9, False, 0.6, beta=0.4)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_and_shifts(n):
    assert_agrees(torch.fft.fftfreq, n, d=0.5)
    assert_agrees(torch.fft.rfftfreq, n)
    for shift in (torch.fft.fftshift, torch.fft.ifftshift):
        assert_agrees(shift, torch.randn(3, n, 4), random.choice([None, 1, (-2, 0)]))
