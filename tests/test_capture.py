"""A captured torch graph gives what the function gives, or says that it cannot."""

import numpy as np
import pytest

from minibatch_mcmc.errors import FullDataWarning
from minibatch_mcmc.graph.nodes import Node, evaluate
from minibatch_mcmc.graph.operations import Basic
from testbed.hosts import get_host
from tests.truth import MOST_ERRORS, Quadrature

torch = pytest.importorskip("torch")
Capture = pytest.importorskip("pyro_ext.tracing.capture").Capture
straight_line = pytest.importorskip("pyro_ext.tracing.program").straight_line

pytestmark = pytest.mark.quick


def writes_through_views(x):
    table = torch.zeros(2, 3)
    early_view = table[1]
    table[:, 1:] = x.view(2, 2)
    table.t()[0] += x[:2].exp()
    table.mul_(2)
    return early_view * table.sum()


def overwrites_a_constant(x):
    offset = torch.tensor([1.0, 2.0, 3.0, 4.0])
    first = x + offset
    offset -= x
    offset[torch.tensor([0, 2])] = first[:2]
    return first * offset


def fused_operations(x):
    hidden = torch.nn.functional.linear(x.view(2, 2), torch.ones(3, 2).tril(), x[:3])
    low, high = (1 - hidden.softmax(-1)).masked_fill(torch.eye(2, 3) > 0, 0.5).unbind()
    return torch.cat([2 / low, high.log_softmax(0), torch.add(x, x, alpha=3)])


@pytest.mark.parametrize(
    "function", [writes_through_views, overwrites_a_constant, fused_operations]
)
def test_replay_at_another_point(function):
    capture, latent, x = Capture(decompose=True), Node(Basic.LATENT, (4,)), torch.linspace(-1, 2, 4)
    with capture.recording():
        result = function(capture.bind(torch.zeros(4), latent))
    assert not capture.untraceable
    for _ in range(2):
        torch.testing.assert_close(evaluate([capture.node(result)], {latent: x})[0], function(x))
    program = straight_line(lambda x: [function(x)], torch.zeros(4))
    torch.testing.assert_close(program(x)[0], function(x))


class NumpyAbs(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return torch.tensor(np.abs(x.detach().numpy()))

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0].sign()


@pytest.mark.parametrize("absolute", [lambda x: x if x > 0 else -x, NumpyAbs.apply])
def test_a_model_that_leaves_torch_is_run_as_it_is(absolute):
    host = get_host("pyro")

    def model(y):
        host.sample("y", host.dist.Normal(absolute(host.normal("m") + 1), 50.0), obs=y)

    with pytest.warns(FullDataWarning, match="reads a latent's value"):
        mcmc = host.fit(host.ext.TunaMH(model), np.ones(2500), warmup=60, draws=300)
    truth = Quadrature(lambda m: -((np.abs(m[0] + 1) - 1) ** 2 + m[0] ** 2) / 2, 1, 1001)
    assert truth.worst_z_score(host.draws(mcmc)["m"][..., None]) < MOST_ERRORS


def test_the_gradient_of_a_write_to_a_view_does_not_depend_on_the_layout_in_memory():
    def gradient(x):
        x = x.detach().requires_grad_()
        y = x.T.contiguous() * 2
        y.T.exp_()
        return torch.autograd.grad((y * torch.arange(6.0).reshape(3, 2)).sum(), x)

    x = torch.linspace(-1, 1, 6).reshape(2, 3)
    torch.testing.assert_close(straight_line(gradient, x * 0)(x)[0], gradient(x)[0])


def test_a_strided_view_is_replayed_by_places_and_not_by_memory():
    def middle(x):
        return [x.as_strided((2,), (1,), 1) * 1]

    every_other = torch.arange(8.0)[::2]
    assert straight_line(middle, torch.zeros(4))(every_other)[0].tolist() == [2.0, 4.0]
