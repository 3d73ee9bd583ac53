import pytest
import torch

from fsnerf_plugin.training.optimizer import DecayingAdamConfig
from tests.runs import differing, run_steps, snapshot


def lazy_adam(parameter):
    return DecayingAdamConfig(lr=0.1, eps=1e-3, weight_decay=0.5, lazy=True).setup([parameter])


def test_with_gradients_everywhere_it_is_torchs_adamw():
    torch.manual_seed(0)
    ours = torch.randn(1001, 3, requires_grad=True)
    theirs, adam = ours.detach().clone().requires_grad_(), lazy_adam(ours)
    stock = torch.optim.AdamW([theirs], 0.1, adam.defaults["betas"], 1e-3, 0.5)
    for _ in range(9):
        ours.grad = theirs.grad = torch.randn(1001, 3)
        adam.step(), stock.step()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(adam.state[ours], stock.state[theirs])


@pytest.mark.parametrize("share", [0.0, 0.5, 0.97])
def test_sparse_gradients_do_what_dense_ones_do_and_the_unseen_stay(share):
    torch.manual_seed(0)
    first, second = (torch.ones(20_011, 3, 3, requires_grad=True) for _ in range(2))
    adams = lazy_adam(first), lazy_adam(second)
    for seen in (torch.ones(20_011, dtype=torch.bool), torch.rand(20_011) < share):
        before, first.grad = second.detach().clone(), torch.randn(20_011, 3, 3) * seen[:, None, None]
        second.grad = first.grad.to_sparse(1)
        for adam in adams:
            adam.step()
    assert torch.equal(first, second) and torch.equal((second != before).flatten(1).any(dim=1), seen)


@pytest.mark.parametrize("flag", [("lazy", "False"), ("max-norm", "1e-3")])
def test_flags_that_need_dense_gradients_train_the_splats(start, flag):
    trainer = start("fsnerf-splat", f"--optimizers.means.optimizer.{flag[0]}", flag[1])
    before = snapshot(trainer.pipeline.model)
    run_steps(trainer, 0, 2)
    assert "gauss_params.means" in differing(before, snapshot(trainer.pipeline.model))
