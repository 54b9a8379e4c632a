"""How far does a margin move when C is chosen on another draw of the validation images?

Every seed of a study uses one draw, so the intervals leave this noise out. It needs the datasets of
the profile `headline`, and trains its networks unless $FINET_RUNS/headline has them.
"""

import numpy as np

from benchmarks.common import Lines
from finet import LinearProbe, Study, fuse
from finet.study.collect import measure
from finet.study.graph import Trial

DRAWS = 6
ROWS = ["SpeNet", "Ensemble", "SpeFiNet BUCBAM-SS"]


def average(study: Study, trial: Trial, draw: int) -> float:
    """The trial's score over its targets, with C chosen on this draw. Studies use draw 0."""
    scores = []
    for stage in trial.probes.values():
        train, test = (
            (fuse(*(each.read(study.store) for each in part)), part[0].pack.classes(study.store))
            for part in (stage.train, stage.test)
        )
        probe = LinearProbe(stage.grid, random_state=draw, device=str(study.store.device))
        scores.append(100 * probe.fit(*train).score(*test))
    return float(np.mean(scores))


def run(device: str) -> Lines:
    study = Study("headline", methods=ROWS, device=device).check()
    results, means = measure(study), {}
    for row in ROWS:
        trials = [trial for trial in study.trials if str(trial.method) == row]
        others = [np.mean([average(study, t, draw) for t in trials]) for draw in range(1, DRAWS)]
        means[row] = np.array([results.table().avg[row], *others])
    for rival in ROWS[:2]:
        margins = means[ROWS[2]] - means[rival]
        usual = results.table(against=rival).loc[ROWS[2]]
        half = usual.high - usual.margin
        widened = np.hypot(half, 1.96 * margins.std(ddof=1))
        line = f"over {rival}: {margins.round(2)}, deviation {margins.std(ddof=1):.2f}"
        yield f"{line}; the interval would grow from ±{half:.2f} to ±{widened:.2f}", True
