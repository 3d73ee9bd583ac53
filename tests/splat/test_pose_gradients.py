import pytest
import torch


def test_the_gradient_of_a_pose_correction_matches_finite_differences(start):
    flags = "--pipeline.model.camera-optimizer.mode", "SO3xR3", "--pipeline.model.max-gaussians", "5"
    pipeline = start("fsnerf-splat", *flags).pipeline
    model, (camera, batch) = pipeline.model, pipeline.datamanager.next_train(0)
    correction = model.camera_optimizer.pose_adjustment
    # Gaussians so large that their cut-offs, which have no gradient, lie outside the picture.
    model.gauss_params["means"].data.mul_(0.2), model.gauss_params["scales"].data.fill_(-0.3)
    weights = torch.linspace(-1, 1, 64)[:, None] + torch.linspace(-0.5, 1, 48)[:, None, None]

    def loss():
        torch.manual_seed(0)
        return (model.get_outputs(camera)["accumulation"] * weights).sum()

    (gradient,) = torch.autograd.grad(loss(), correction)
    for axes in (slice(0, 3), slice(3, 6)):
        shift = torch.zeros_like(correction)
        shift[:, axes] = 5e-3 * gradient[:, axes] / gradient[:, axes].norm()
        ends = []
        for sign in (1, -1):
            correction.data = sign * shift
            ends.append(float(loss().detach()))
        assert (ends[0] - ends[1]) / 2 == pytest.approx(float((gradient * shift).sum()), rel=0.05)
    assert gradient.any(dim=1).tolist() == [index == batch["image_idx"] for index in range(4)]
