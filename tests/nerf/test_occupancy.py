import torch
from nerfacc.grid import _query

from fsnerf_plugin.nerf.occupancy import OccupancyGrid


def holds(grid, points):
    return _query(points, grid.occupied, torch.tensor([-1.0, -1, -1, 1, 1, 1]))[0].bool()


def test_seeds_land_in_the_cells_that_nerfacc_looks_up():
    points, grid = (
        torch.randn(60, 3, generator=torch.Generator().manual_seed(0)).clamp(-1.3, 1.3) * 3,
        OccupancyGrid(32),
    )
    grid.seed(points, levels=3)
    assert holds(grid, points).all()
    assert grid.occupied.sum() <= 27 * len(points)


def test_the_grid_follows_a_surface_that_moves_away_from_its_seed():
    grid, place = OccupancyGrid(16), lambda cell: torch.tensor([[(cell + 0.5) / 8 - 1, 0.06, 0.06]])
    grid.seed(place(2), levels=1)
    line = torch.cat([place(cell) for cell in range(16)])
    for surface in range(3, 10):
        assert holds(grid, place(surface))
        grid.record(line, (torch.arange(16) == surface).float())
        grid.update()
    assert not holds(grid, place(2))
    assert not holds(grid, place(12))


def test_cells_that_no_ray_visits_stay_and_nan_leaves_no_trace():
    grid, points = OccupancyGrid(16), torch.tensor([[0.5, 0.5, 0.5], [-0.5, -0.5, -0.5]])
    grid.seed(points, levels=2)
    for value in (torch.nan, torch.inf, 1.0):
        grid.record(torch.stack([points[0], torch.full((3,), value)]), torch.tensor([value, value]))
        grid.update()
    assert holds(grid, points).all()
