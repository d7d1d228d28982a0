"""From 1,000 channel reservoirs to the ten worth simulating, and the forecast that they give.

The forecast is the prior's: no model is first matched to the data, which here stands for what a
seismic survey says of the sand around the well.

It writes channels.png and forecast.png to the working directory.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

import calib_fast as cf

SIZE, LEVELS = 48, [0.1, 0.5, 0.9]
generator = np.random.default_rng(0)
north, east = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]


def draw_reservoir():
    """A grid that is 1 in the sand of some winding channels, one of which the central well hits."""
    angle, width = (
        generator.choice([0.2, 1.3]) + generator.normal(0, 0.1),
        generator.uniform(0.05, 0.2),
    )
    along = east * np.cos(angle) + north * np.sin(angle)
    across = north * np.cos(angle) - east * np.sin(angle)
    sand = np.zeros((SIZE, SIZE), bool)
    for offset in 0, *generator.uniform(-1.2, 1.2, generator.integers(1, 6)):
        bends = generator.normal(0, 0.1) * np.sin(generator.uniform(3, 6) * along)
        sand |= np.abs(across - offset - bends) < width
    return sand


def simulate(grids):
    """Stands in for a costly flow simulation: the sand that the well has drained, by month."""
    drained = grids & (np.hypot(east, north) < 0.05)
    volumes = []
    for _ in range(36):
        drained = ndimage.binary_dilation(drained, [[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], mask=grids)
        volumes.append(drained.sum(axis=(1, 2)))
    return np.column_stack(volumes)


grids = np.array([draw_reservoir() for _ in range(1001)])
field, grids = grids[0], grids[1:]

# A distance must be cheap, and akin to the forecast. This one compares how much sand lies within
# several reaches of the well, east-west and north-south: two outputs of eight values.
in_reach = np.abs(east) + np.abs(north) < np.linspace(0.1, 1.5, 8)[:, None, None]
sectors = np.stack([in_reach & (abs(east) > abs(north)), in_reach & (abs(east) <= abs(north))], 1)
ensemble = np.tensordot(1.0 * grids, sectors, ([1, 2], [2, 3]))
misfit = cf.Misfit(np.tensordot(sectors, 1.0 * field), "least_squares")

distances = misfit.pairwise(ensemble)
space = cf.mds(distances, 3)
features = cf.feature_space(space, 2, center=True)
print(space, cf.prior_coverage(misfit, ensemble, noise=0), sep="\n")

chosen = {"MDS": cf.select_models(space, 10), "feature space": cf.select_models(features, 10)}
low, middle, high = chosen["MDS"].quantiles(simulate(grids[chosen["MDS"].indices]), LEVELS)[:, -1]
print(f"After three years: P10 {low:.0f}, P50 {middle:.0f}, P90 {high:.0f} cells")

# To judge the selections, simulate everything. One selection's error is much a matter of luck, so
# average over subsets of the ensemble.
responses = simulate(grids)
spaces = {"distances": distances, "MDS": space, "feature space": features}
spaces["cell by cell"] = cf.pairwise_distances(grids)  # a distance that ignores the well
errors = {name: [] for name in [*spaces, "at random"]}
for _ in range(60):
    members = generator.choice(1000, 600, replace=False)
    truth = np.quantile(responses[members], LEVELS, axis=0, method="hazen")
    found = {
        name: cf.select_models(where, 10, among=members).quantiles(responses, LEVELS)
        for name, where in spaces.items()
    }
    found["at random"] = np.quantile(responses[members[:10]], LEVELS, axis=0, method="hazen")
    for name, quantiles in found.items():
        errors[name].append(100 * np.abs(quantiles - truth).mean() / (truth[2] - truth[0]).mean())
print("Error of P10, P50 and P90 from 10 models, as a share of the P10-P90 width")
for name, values in errors.items():
    print(f"  {name:<14}{np.mean(values):5.1f} %")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
placed = space.transform(misfit(ensemble))
options = {"color": responses[:, -1], "label": "sand drained after 3 years (cells)"}
cf.plot.embedding(space, selection=chosen["MDS"], data=placed, ax=left, **options)
cf.plot.embedding(
    features, selection=chosen["feature space"], data=features.transform(placed), ax=right
)
left.set_title("MDS")
right.set_title("Feature space")
figure.savefig("channels.png", dpi=110)

ax = cf.plot.quantiles(chosen["MDS"], responses, xlabel="month", ylabel="sand drained (cells)")
ax.figure.savefig("forecast.png", dpi=110)
