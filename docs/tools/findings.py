"""The figures of the README and the findings page, computed from the committed scores."""

import pandas as pd

from finet import Results
from finet.compare.evaluation import Evaluation, panels
from finet.core.files import SHIPPED
from finet.core.tables import Panel, panel_markdown
from finet.methods.names import row_label
from finet.report.ceiling import ceiling_table
from finet.report.claim_figure import tally
from finet.results.intervals import Sample
from finet.results.published import read_published

MINI = Results.load("mini")
_ELSEWHERE = {"unseen": Results.load("mini-unseen"), "larger": Results.load("mini-larger")}
BUCBAM, EARLY, TURNED = "SpeFiNet BUCBAM-SS", "SpeFiNet Early", "SpeFiNet Turned"
MATCHED, RANDOM = "SpeFiNet BUCBAM-Matched", "SpeFiNet Random-K2"
FROZEN = "Frozen resnet18.a1_in1k 128px"


def _table(header: list[str], rows: list[list], left: tuple[int, ...] = (0,)) -> str:
    return panel_markdown(Panel.plain("", pd.DataFrame(rows, columns=header), left))


def _average(method: str, setting: str, target: str | None = None) -> Sample:
    """A name that ends in @ means the layer that was best on `main`'s hold-outs."""
    if method.endswith("@"):
        method = MINI.best_layer("main", method[:-1], MINI.profile.settings["main"].targets)
    results = _ELSEWHERE.get(setting, MINI)
    targets = [target] if target else results.profile.settings[setting].targets
    return results.average(setting, method, targets)


def score(method: str, setting: str = "main") -> str:
    sample = _average(method, setting)
    return f"{sample.estimate().value:.1f}" if sample else ""


def margin(better: str, worse: str, setting: str = "main", target: str | None = None) -> str:
    difference = _average(better, setting, target) - _average(worse, setting, target)
    if better == worse or len(difference.by_seed) < 3:
        return ""
    return str(difference.estimate())


HEADLINE = {
    "SpeNet": "One network, trained on the classes",
    "Ensemble": "The features of two SpeNets, concatenated",
    RANDOM: "SpeNet, joined with a network trained on two random halves of each class",
    BUCBAM: "The paper's method: SpeNet, joined with a network trained on finer classes",
    "SpeNet@conv3": "SpeNet alone, read at its last convolution",
}


def headline() -> str:
    known = read_published("splitting").printed_average
    gains = (known - known["SpeNet"]).map("{:+.1f}".format).drop("SpeNet")
    lines = [
        "| Method | What it is | Accuracy | Over SpeNet | Over Ensemble | Published, over SpeNet |",
        "| :-- | :-- | --: | --: | --: | --: |",
    ]
    for method, meaning in HEADLINE.items():
        name = row_label(method.removesuffix(" BUCBAM-SS"))
        measured = [score(method), margin(method, "SpeNet"), margin(method, "Ensemble")]
        lines.append(f"| {' | '.join([name, meaning, *measured, gains.get(method, '')])} |")
    return "\n".join(lines)


def steps() -> str:
    """SpeFiNet's gain over SpeNet, divided among the three things that it adds."""
    kmeans = "SpeFiNet Kmeans-K16"
    pairs = {
        "A second network, on two random groups of each class": (RANDOM, "SpeNet"),
        "16 k-means clusters, in place of the random groups": (kmeans, RANDOM),
        "BUCBAM-SS, in place of k-means": (BUCBAM, kmeans),
        "All three: SpeFiNet over SpeNet": (BUCBAM, "SpeNet"),
    }
    printed = read_published("splitting").printed_average
    rows = [
        [step, f"{printed[better] - printed[worse]:+.1f}", margin(better, worse)]
        for step, (better, worse) in pairs.items()
    ]
    return _table(["What is added", "Published, on ImageNet", "Measured, on mini"], rows)


def scores(*methods: str) -> str:
    rows = []
    for method in methods:
        seeds = len(_average(method, "main").by_seed)
        measured = [score(method), seeds, margin(method, "SpeNet"), margin(method, "Ensemble")]
        rows.append([row_label(method), *measured])
    return _table(["Method", "Average", "Seeds", "Over SpeNet", "Over Ensemble"], rows)


def claims() -> str:
    return tally(MINI)


def recipes() -> str:
    rows = pd.read_csv(SHIPPED / "measured/recipes.csv", dtype=str).to_numpy().tolist()
    return _table(["Setting", "Penultimate layer", "conv3"], rows)


def over_ensemble(method: str) -> str:
    cases = [("mini's four targets", "main", None), ("Three unseen targets", "unseen", None)]
    rows = [
        [title, margin(method, "Ensemble", *case), margin(f"{method}@", "Ensemble@", *case)]
        for title, *case in cases
    ]
    return _table(
        [
            "Targets",
            "Over the Ensemble, penultimate layer",
            "Over the Ensemble, each at its best layer",
        ],
        rows,
    )


def larger() -> str:
    settings = ("main", "larger")
    rows = [
        [method, *(score(method, setting) for setting in settings)]
        for method in ("SpeNet", "Ensemble", "Ensemble@conv3")
    ]
    pairs = [("FiNet BUCBAM-SS", "SpeNet"), (BUCBAM, "SpeNet")]
    for layer in ("", "@conv3"):
        pairs += [(method + layer, "Ensemble" + layer) for method in (BUCBAM, TURNED)]
    for pair in pairs:
        rows.append([" - ".join(pair), *(margin(*pair, setting) for setting in settings)])
    return _table(["", "20 classes, 32 px", "60 classes, 64 px"], rows)


def ceiling() -> str:
    return panel_markdown(ceiling_table(Results.load("mini-ceiling")).panels[0])


def backbones() -> str:
    return panel_markdown(panels(Evaluation(Results.load("backbones")))[0])
