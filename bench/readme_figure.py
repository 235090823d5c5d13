"""Draws the README's figure, docs/mixing.png: the field under the pretrained mixer.

python -m bench.readme_figure
"""

from pathlib import Path

import mixkern as mk
from mixkern.io.figures import save_figure
from mixkern.plotting.canvas import create_subplots
from mixkern.plotting.figures import draw_field

TIME_INDICES = [0, 15, 25, 35, 50]


def main():
    run = mk.load_mixer("pe-inf").rollout()
    problem = mk.Problem(grid=750, spectral_filter=True)
    snapshots = problem.compute_snapshots(run.theta, save=TIME_INDICES)
    figure, panels = create_subplots(1, len(TIME_INDICES), 2.6, 2.85)
    for axes, index, field in zip(panels, TIME_INDICES, snapshots, strict=True):
        draw_field(axes, field, problem.grid, f"t = {run.times[index]:g}", problem.initial)
        axes.set_axis_off()
    save_figure(figure, Path(__file__).parent.parent / "docs" / "mixing.png")


if __name__ == "__main__":
    main()
