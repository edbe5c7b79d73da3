"""A user's own module, against a plain loop over units and members."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

from pdmbrl.common.errors import UserError
from pdmbrl.nets.module_checks import build_ensemble, check_factory
from pdmbrl.nets.modules import EnsembleModule
from pdmbrl.privacy.fedavg import Clipping
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.privacy.units import Units
from pdmbrl.privacy.updates import LocalTraining, Objective
from tests import references
from tests.own_parts import Residual
from tests.references import relative_error, seeded

MEMBERS, UNITS, ROWS, INPUTS, OUTPUTS = 3, 9, 6, 4, 2


@pytest.fixture
def modules():
    torch.manual_seed(0)
    return [Residual(INPUTS, OUTPUTS) for _ in range(MEMBERS)]


def records():
    """Inputs and targets [units, rows, ...]. Later units are further off, so that only some get clipped."""
    inputs, targets = (torch.randn(UNITS, ROWS, size, generator=seeded(size)) for size in (INPUTS, OUTPUTS))
    return inputs, targets * torch.logspace(-1, 2, UNITS)[:, None, None]


def clipped_sum(network, inputs, targets, clipping, local):
    units = Units.from_owners(np.repeat(np.arange(len(inputs)), ROWS), len(inputs))

    def gather(rows):
        return inputs.flatten(0, 1)[rows], targets.flatten(0, 1)[rows]

    objective = Objective(units, gather, lambda outputs, goals: outputs.sub_(goals))
    trainer = references.trainer_of(GaussianPlan("dynamics", "unit", 1.0), len(inputs), clipping, local)
    return references.clipped_sum(trainer, network, objective)


def plain_update(module, inputs, targets, local):
    """By parameter name: the unit's gradient, or its change over epochs of one full batch each."""
    trained = copy.deepcopy(module).double()
    learned = {name: value for name, value in trained.named_parameters() if value.requires_grad}
    update = {name: torch.zeros_like(value) for name, value in learned.items()}
    for _ in range(local.epochs or 1):
        loss = 0.5 * (trained(inputs.double()) - targets).square().sum(1).mean()
        gradients = torch.autograd.grad(loss, list(learned.values()), materialize_grads=True)
        for (name, value), gradient in zip(learned.items(), gradients, strict=True):
            update[name] += gradient * (local.learning_rate if local.epochs else 1)
            value.data -= local.learning_rate * gradient
    return update


@pytest.mark.parametrize(
    "local", [LocalTraining(0, ROWS), LocalTraining(2, ROWS, 0.002)], ids=["gradient", "epochs"]
)
@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("per_layer", [False, True])
def test_clipped_sums_equal_a_loop_over_units(modules, per_layer, normalise, local):
    inputs, targets = records()
    norm, clipped = 0.1 if local.epochs else 20.0, []
    totals = [{} for _ in modules]
    for unit in range(UNITS):
        for module, total in zip(modules, totals, strict=True):
            update = plain_update(module, inputs[unit], targets[unit], local)
            layers = {name: name.rpartition(".")[0] if per_layer else "all" for name in update}
            bound = norm / math.sqrt(MEMBERS * len(set(layers.values())))
            for name, part in update.items():
                size = math.sqrt(
                    sum(update[other].square().sum() for other in update if layers[other] == layers[name])
                )
                clipped.append(size > bound)
                factor = bound / size if size and (normalise or size > bound) else 1.0
                total[name] = total.get(name, 0) + factor * part
    assert 0.2 < np.mean(clipped) < 0.8
    expected = torch.cat([total[name].flatten() for name in totals[0] for total in totals])
    network = EnsembleModule(modules, INPUTS, OUTPUTS)
    found = clipped_sum(network, inputs, targets, Clipping(norm, per_layer, normalise), local)
    assert relative_error(found, expected) < 1e-3


class MixesOnlyLargeValues(nn.Linear):
    """No trial on made-up inputs would show that this one mixes rows."""

    def forward(self, rows):
        return super().forward(rows + torch.where(rows.abs().amax() > 1e3, rows.mean(0), 0.0))


@pytest.mark.parametrize("value", [1e6, math.nan, math.inf])
@pytest.mark.parametrize("factory", [Residual, MixesOnlyLargeValues])
def test_one_unit_moves_the_sum_by_at_most_the_clip_norm(factory, value):
    check_factory(factory, INPUTS, OUTPUTS)
    network, (inputs, targets) = build_ensemble(factory, MEMBERS, INPUTS, OUTPUTS, 0), records()
    inputs[-1] = value
    sums = [
        clipped_sum(
            network, inputs[:count], targets[:count], Clipping(normalise=True), LocalTraining(0, ROWS)
        )
        for count in (UNITS - 1, UNITS)
    ]
    assert sums[0].norm() > 1
    assert (sums[1] - sums[0]).norm() <= 1


def test_members_snapshots_and_elites_give_their_modules_outputs(modules):
    network, rows = EnsembleModule(modules, INPUTS, OUTPUTS), torch.randn(5, INPUTS, generator=seeded())
    expected = torch.stack([module(rows) for module in modules]).detach()
    torch.testing.assert_close(network(rows), expected)
    torch.testing.assert_close(network.subset(torch.tensor([2, 0]))(rows), expected[[2, 0]])
    stack = network.stacked(torch.stack([0 * network.weights, network.weights]))
    torch.testing.assert_close(stack(rows), torch.cat([0 * expected, expected]))


def test_first_weights_follow_the_seed_and_leave_the_callers_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (build_ensemble(Residual, 2, INPUTS, OUTPUTS, seed).weights for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


def after_linear(function):
    class Changed(nn.Linear):
        def forward(self, rows):
            return function(self, super().forward(rows))

    return Changed


def remember(module, values):
    module.seen = values.mean(0)
    return values


class Layered(nn.Module):
    """`middle(module, values)` between two layers. `parts` become attributes, each from its function."""

    def __init__(self, inputs, outputs, middle, parts):
        super().__init__()
        self.first, self.last, self.middle = nn.Linear(inputs, 4), nn.Linear(4, outputs), middle
        for name, make in parts.items():
            setattr(self, name, make(self))

    def forward(self, rows):
        return self.last(self.middle(self, self.first(rows)))


def layered(middle, **parts):
    return lambda inputs, outputs: Layered(inputs, outputs, middle, parts)


def beside(layer):
    return lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, 5), layer(), nn.Linear(5, outputs))


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (beside(lambda: nn.BatchNorm1d(5)), "keeps statistics"),
        (after_linear(remember), "keeps statistics"),
        (beside(lambda: nn.BatchNorm1d(5, track_running_stats=False)), "mixes rows"),
        (beside(lambda: nn.Softmax(0)), "mixes rows"),
        (after_linear(lambda _, values: values.cumsum(0)), "mixes rows"),
        (after_linear(lambda _, values: values.flip(0).cumsum(0).flip(0)), "mixes rows"),
        (after_linear(lambda _, values: values if values.sum() < 1e9 else -values), "must not branch"),
        (after_linear(lambda _, values: values + torch.randn_like(values)), "random numbers"),
        (after_linear(lambda _, values: values.chunk(2, 1)), "gives tuple"),
        (after_linear(lambda _, values: values.detach()), "gradient is zero"),
        (after_linear(lambda _, values: values / 0), "not finite"),
        (layered(lambda m, x: x @ m.basis, basis=lambda _: torch.randn(4, 4)), "register_buffer"),
        (layered(lambda m, x: m.blocks[0](x), blocks=lambda _: [nn.Linear(4, 4)]), "ModuleList"),
        (layered(lambda m, x: m.call(x), call=lambda m: lambda x: m.first(x)), "lambdas"),
        (layered(lambda m, x: m.table(x[:, 0].abs().long()), table=lambda _: nn.Embedding(20, 4)), "clamp"),
        (lambda inputs, outputs: nn.Linear(inputs, outputs + 1), "last layer"),
        (lambda inputs, outputs: nn.Linear(inputs + 1, outputs), "given rows of shape"),
        (lambda inputs, outputs: nn.Identity(), "no parameters"),
        (lambda inputs, outputs: None, "must return an nn.Module"),
        (lambda: nn.Linear(1, 1), "TypeError"),
        (nn.Linear(INPUTS, OUTPUTS), "a function that makes"),
        ("mlp", "a function that makes"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_its_cause(factory, cause):
    with pytest.raises(UserError, match=cause):
        check_factory(factory, INPUTS, OUTPUTS)


@pytest.mark.filterwarnings("ignore:.*weight_norm", "ignore:There is a performance drop")
@pytest.mark.parametrize(
    "factory",
    [
        layered(lambda m, x: m.notes.setdefault("last", x), notes=lambda _: {}),
        layered(lambda m, x: m.again(x), again=lambda m: m.first),
        layered(lambda m, x: x[:, None].squeeze()),
        layered(lambda m, x: m.normed(x), normed=lambda _: nn.utils.weight_norm(nn.Linear(4, 4))),
    ],
    ids=["keeps activations", "one layer under two names", "squeezes", "weight norm"],
)
def test_no_pass_leaves_anything_behind(factory):
    check_factory(factory, INPUTS, OUTPUTS)
    module, rows = factory(INPUTS, OUTPUTS), torch.randn(ROWS, INPUTS, generator=seeded(0))
    network = EnsembleModule([module], INPUTS, OUTPUTS)
    forward = network.run(network.layers(network.weights), 5 * rows, torch.float32)
    forward.group_gradients(torch.ones_like(forward.outputs), 2)
    torch.testing.assert_close(network.stacked(network.weights[None])(rows)[0], module(rows).detach())


def test_dropout_is_off_and_the_user_is_told(capsys):
    network = check_factory(beside(nn.Dropout), INPUTS, OUTPUTS)
    assert "dropout" in capsys.readouterr().err
    assert torch.equal(network(torch.ones(3, INPUTS)), network(torch.ones(3, INPUTS)))
