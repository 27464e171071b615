import pytorch_optimizer
import torch

from hdcn.torch_backend.adam import compute_bias_correction
from hdcn.torch_backend.soap import Soap

BETAS = 0.9, 0.98


def make_random_gradients(count):
    """For two layers, with entries that are correlated along every axis."""
    generator = torch.manual_seed(0)
    mixing = [torch.randn(2, size, size, generator=generator) for size in (4, 5, 9)]
    return torch.einsum("nlabc,lai,lbj,lck->nlijk", torch.randn(count, 2, 4, 5, 9, generator=generator), *mixing)


def make_reference_soap(layers):
    return pytorch_optimizer.SOAP(layers, 0.01, BETAS, weight_decay=0, precondition_frequency=10**6, eps=1e-8)


def test_soap_steps_equal_pytorch_optimizers_in_the_same_bases():
    """The library finds its first bases from a gradient that it takes no step on, so this test does the same."""
    first, *gradients = make_random_gradients(13).double()
    actual, layers = Soap(torch.zeros_like(first), BETAS, rotate=True), list(torch.zeros_like(first))
    reference = make_reference_soap(layers)
    actual.step(first, torch.tensor(0.0), refresh=True)
    actual.mean.zero_()
    actual.square.zero_()
    for iteration, gradient in enumerate([first, *gradients], -1):
        for layer, part in zip(layers, gradient, strict=True):
            layer.grad = part.clone()
        reference.step()
        if iteration >= 0:
            actual.step(gradient, torch.tensor(0.01 * compute_bias_correction(*BETAS, iteration)))
        torch.testing.assert_close(actual.parameter, torch.stack(layers), rtol=0, atol=1e-7)
    assert actual.parameter.abs().mean() > 0.01
    for index, layer in enumerate(layers):  # what the next bases will be found from
        for covariances, expected in zip(actual.covariances, reference.state[layer]["GG"], strict=True):
            torch.testing.assert_close(covariances[index], expected, rtol=1e-9, atol=0)


def test_refreshing_the_bases_preserves_the_momentum():
    """The library only moves towards its next bases, where hdcn finds them exactly, so this has no peer."""
    gradients = make_random_gradients(7)
    soap, momentum = Soap(torch.zeros_like(gradients[0]), BETAS, rotate=True), torch.zeros_like(gradients[0])
    for iteration, gradient in enumerate(gradients):
        soap.step(gradient, torch.tensor(0.01), refresh=iteration % 3 == 0)
        momentum.lerp_(gradient, 1 - BETAS[0])
    unrotated = torch.einsum("lijk,lai,lbj,lck->labc", soap.mean, *soap.bases)
    torch.testing.assert_close(unrotated, momentum, rtol=0, atol=1e-4)


def test_soap_without_rotation_equals_torch_adam():
    gradients = make_random_gradients(9)
    actual, parameter = Soap(torch.zeros_like(gradients[0]), BETAS, rotate=False), torch.zeros_like(gradients[0])
    reference = torch.optim.Adam([parameter], 0.01, BETAS)
    for iteration, gradient in enumerate(gradients):
        parameter.grad = gradient
        reference.step()
        actual.step(gradient, torch.tensor(0.01 * compute_bias_correction(*BETAS, iteration)))
    torch.testing.assert_close(actual.parameter, parameter)


def test_soap_beats_adam_on_an_ill_conditioned_problem():
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(8, 8)).Q * torch.logspace(0, -2, 8)
    target, errors = torch.randn(2, 4, 8, 9), []
    for rotate in True, False:
        soap = Soap(torch.zeros_like(target), BETAS, rotate=rotate)
        for step in range(200):
            learning_rate = torch.tensor(0.1 * (1 - step / 200) * compute_bias_correction(*BETAS, step))
            soap.step(mixing @ mixing.T @ (soap.parameter - target), learning_rate, refresh=step % 5 == 0)
        errors.append((soap.parameter - target).norm().item())
    assert errors[0] < errors[1] / 5
