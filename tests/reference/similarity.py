"""L1 and SSIM in float64, straight from Wang et al. 2004: each window's weighted means, variances and covariance."""

import torch


def l1_and_ssim(image, target):
    x, y, size = image.double(), target.double(), min(11, *image.shape[:2])
    places = torch.arange(size, dtype=torch.float64) - (size - 1) / 2
    weights = torch.exp(-(places[:, None] ** 2 + places**2) / (2 * 1.5**2))

    def mean(windows):
        return (windows * weights).sum(dim=(-1, -2), keepdim=True) / weights.sum()

    a, b = (picture.unfold(0, size, 1).unfold(1, size, 1) for picture in (x, y))
    mean_a, mean_b = mean(a), mean(b)
    variances, covariance = mean((a - mean_a) ** 2) + mean((b - mean_b) ** 2), mean((a - mean_a) * (b - mean_b))
    ssim = (
        (2 * mean_a * mean_b + 1e-4) * (2 * covariance + 9e-4) / ((mean_a**2 + mean_b**2 + 1e-4) * (variances + 9e-4))
    )
    return torch.stack([(x - y).abs().mean(), ssim.mean()])
