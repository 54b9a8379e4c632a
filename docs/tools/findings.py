"""The figures of the README and the findings page, computed from the committed scores."""

import pandas as pd

from finet import Results
from finet.compare.evaluation import Evaluation, panels
from finet.core.files import SHIPPED
from finet.core.formats import Panel, panel_markdown
from finet.methods.names import row_label
from finet.report.ceiling import ceiling_table
from finet.report.layers import layer_table
from finet.report.regimes import regime_table, rival_table
from finet.results.claims import comparisons, judge
from finet.results.intervals import Estimate, Sample
from finet.results.published import published

MINI = Results.load("mini")
_ELSEWHERE = {"unseen": Results.load("mini-unseen"), "larger": Results.load("mini-larger")}
BUCBAM, EARLY, TURNED = "SpeFiNet BUCBAM-SS", "SpeFiNet Early", "SpeFiNet Turned"
FROZEN = "Frozen resnet18.a1_in1k 128px"
_RIVALS = ("SpeNet", "Ensemble")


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


_HEADLINE = {
    "SpeNet": "One network, trained on the classes",
    "Ensemble": "Two SpeNets, joined",
    BUCBAM: "The paper's method",
    TURNED: "SpeNet, joined with a network that learns [each image's class and quarter-turn]"
    "(docs/findings.md#turned-images)",
    "SpeNet@conv3": "SpeNet alone, read at its last convolution",
}


def headline() -> str:
    known = published("table1").mean(axis=1, skipna=False)
    gains = (known - known["SpeNet"] + 1e-9).map("{:+.1f}".format).drop("SpeNet")
    lines = [
        "| Method | What it is | Accuracy | Over SpeNet | Over Ensemble | Published, over SpeNet |",
        "| :-- | :-- | --: | --: | --: | --: |",
    ]
    for method, meaning in _HEADLINE.items():
        name = row_label(method.removesuffix(" BUCBAM-SS"))
        measured = [score(method), margin(method, "SpeNet"), margin(method, "Ensemble")]
        lines.append(f"| {' | '.join([name, meaning, *measured, gains.get(method, '')])} |")
    return "\n".join(lines)


def scores(*methods: str) -> str:
    rows = []
    for method in methods:
        seeds = len(_average(method, "main").by_seed)
        measured = [score(method), seeds, margin(method, "SpeNet"), margin(method, "Ensemble")]
        rows.append([row_label(method), *measured])
    return _table(["Method", "Average", "Seeds", "Over SpeNet", "Over Ensemble"], rows)


def deep() -> str:
    rows = [
        [method, score(method, "deep"), *(margin(method, rival, "deep") for rival in _RIVALS)]
        for method in MINI.methods("deep")
    ]
    return _table(["Method", "Average", *(f"Over {rival}" for rival in _RIVALS)], rows)


def growbrain() -> str:
    rows = [
        [setting, score("SpeNet", setting), margin("GrowBrain-WA", "SpeNet", setting)]
        for setting in ("main", "decay-high")
    ]
    return _table(["Setting", "SpeNet", "GrowBrain-WA - SpeNet"], rows)


def recipes() -> str:
    rows = pd.read_csv(SHIPPED / "measured/recipes.csv", dtype=str).to_numpy().tolist()
    return _table(["Setting", "Penultimate layer", "conv3"], rows)


def claims() -> str:
    parts = comparisons(MINI)
    run = parts[parts.seeds > 0]
    rows = []
    for row in judge(run).itertuples():
        verdicts = run.verdict[run.claim == row.claim]
        held = f"{(verdicts == 'holds').sum()} of {len(verdicts)}"
        finding = row.finding
        if absent := (parts.claim == row.claim).sum() - len(verdicts):
            held += f"; {absent} not run"
            finding += ", where run"
        measured = str(Estimate(row.margin, row.low, row.high, row.seeds))
        weakest = [row.comparison, measured, row.seeds, finding]
        rows.append([row.claim, row.published_margin, held, *weakest])
    header = ["Claim", "Published margin", "Comparisons that hold", "The weakest"]
    table = _table([*header, "Measured margin", "Seeds", "Finding"], rows, (0, 1, 3, 6))

    untested = parts.claim[~parts.claim.isin(run.claim)].unique()
    listed = "".join(f"\n- {claim}." for claim in untested)
    return f"{table}\n\nNot yet measured:\n{listed}" if listed else table


def layers() -> str:
    return panel_markdown(layer_table(MINI).panels[0])


def over_ensemble(method: str) -> str:
    cases = [("mini's four targets", "main", None), ("Three unseen targets", "unseen", None)]
    unseen = _ELSEWHERE["unseen"].profile.settings["unseen"].targets
    cases += [(f"{target} alone", "unseen", target) for target in unseen]
    rows = [
        [title, margin(method, "Ensemble", *case), margin(f"{method}@", "Ensemble@", *case)]
        for title, *case in cases
    ]
    return _table(["Targets", "Over the Ensemble, penultimate layer", "Both at their best"], rows)


def by_target(method: str) -> str:
    targets = MINI.profile.settings["main"].targets
    rows = [
        [title, *(margin(method, "Ensemble", setting, target) for target in targets)]
        for title, setting in [("mini", "main"), ("mini-larger", "larger")]
    ]
    return _table(["Over the Ensemble, penultimate layer", *targets], rows)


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


def regimes() -> str:
    return panel_markdown(regime_table(MINI).panels[0])


def rivals() -> str:
    return panel_markdown(rival_table(MINI).panels[0])


def search() -> str:
    table = pd.read_csv(SHIPPED / "measured/search.csv")
    rows = []
    for candidate, seeds in table.groupby("candidate", sort=False):
        scores = [", ".join(map(str, seeds[layer])) for layer in ("penultimate", "conv3")]
        rows.append([candidate, *scores])
    return _table(["Tried", "Penultimate layer", "conv3"], rows)


def search_layers() -> str:
    table = pd.read_csv(SHIPPED / "measured/search-layers.csv").drop(columns="seed")
    means = table.groupby("candidate", sort=False).mean().map("{:.1f}".format).replace("nan", "")
    header = ["", "Penultimate layer", "conv3", "Three layers", "Three layers, on unseen targets"]
    return _table(header, means.reset_index().to_numpy().tolist())


def backbones(panel: int) -> str:
    return panel_markdown(panels(Evaluation(Results.load("backbones")))[panel])


def sensitivity() -> str:
    symbols = {"n_clusters": "K", "min_size": "S", "high_score": "S_H", "C": "C"}
    columns = {
        "pruned": "After pruning",
        "symmetric single": "SS",
        "symmetric complete": "SS, complete linkage",
        "asymmetric single": "AS",
        "asymmetric complete": "AS, complete linkage",
    }
    table = pd.DataFrame(MINI.run["sensitivity"])
    chosen = [("The profile's values", table[table.default].iloc[0])]
    for name, part in table.groupby("parameter", sort=False):
        ends = (part.iloc[0], part.iloc[-1])
        chosen += [(f"{symbols[name]} = {row.value:g}", row) for row in ends]
    rows = [[title, *(f"{row[column]:.1f}" for column in columns)] for title, row in chosen]
    return _table(["Finer classes a class", *columns.values()], rows)
