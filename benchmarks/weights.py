"""The weights of the errors in the score, chosen on all sets but one and tried on that one."""

import argparse
import itertools
import pathlib

import common
import numpy as np
from sklearn.metrics import roc_auc_score

FACTORS = (0.0, 0.5, 0.75, 1.0, 1.5, 2.0)  # on today's weights


def record(data: pathlib.Path, run: pathlib.Path) -> None:
    """Saves the errors of the test images."""
    import tensorflow as tf

    from offnorm.calibration import passes
    from offnorm.calibration.cases import Case
    from offnorm.reconstructors import known_errors

    paths = sorted(data.glob("test/*/*"))
    cases = (Case(tf.constant(path.read_bytes()), name=f"{path.parent.name} {path.name}") for path in paths)
    found = passes.opened(f"{run}/reconstructor").over(cases, len(paths))
    known_errors.save({case.name: errors for case, errors in found}, f"{run}/errors")


class Surprises:
    """Of one run: each error's weighted surprise [images], by the error's name."""

    def __init__(self, run: pathlib.Path) -> None:
        from offnorm.reconstructors import known_errors
        from offnorm.reconstructors.stored import Description
        from offnorm.scoring.distribution import Distribution

        fitted, trained = Distribution.load(f"{run}/distribution"), Description.load(f"{run}/reconstructor")
        fit, frame = fitted.fit, trained.frame
        terms = zip(trained.diffuse_parts, trained.terms, strict=True)
        names = ["local", *(f"{kind}: {term.reason}" for kind, term in terms)]
        centres, spreads = np.transpose([fit.local, *fit.diffuse])

        def local_score(errors: np.ndarray) -> float:
            return float(fitted.local_score(fitted.distances(errors), frame))

        tested = known_errors.load(f"{run}/errors")
        raw = [[local_score(one["errors"]), *one["diffuse"]] for one in tested.values()]
        weighted = (np.array(raw) - centres) / spreads * [1, *fit.rule.diffuse_weights]
        self.test = dict(zip(names, weighted.T, strict=True))
        self.is_bad = np.array([not name.startswith("good ") for name in tested])

    def auroc(self, factors: dict[str, float]) -> float:
        counted = [factors.get(name, 1) * values for name, values in self.test.items() if factors.get(name, 1)]
        return round(100 * roc_auc_score(self.is_bad, np.logaddexp.reduce(counted)), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="where accuracy.py has kept its runs")
    args = parser.parse_args()
    runs = {}
    for data in args.sets:
        run = args.work / f"{data.name}-default-0"
        if not (run / "errors").exists():
            record(data, run)
        runs[data.name] = Surprises(run)
    names = sorted({name for run in runs.values() for name in run.test} - {"local"})
    # One weight at a time, since ten sets cannot settle all combinations.
    tried = [{name: factor} for name, factor in itertools.product(names, FACTORS)]
    figures = np.array([[run.auroc(factors) for run in runs.values()] for factors in tried])
    for at, (name, run) in enumerate(runs.items()):
        merits = np.delete(figures, at, 1).mean(1).reshape(len(names), len(FACTORS))
        nearest_today = merits - 1e-6 * np.abs(np.subtract(FACTORS, 1))
        chosen = {error: FACTORS[best] for error, best in zip(names, nearest_today.argmax(1), strict=True)}
        common.show("weights", set=name, today=run.auroc({}), left_out=run.auroc(chosen), factors=list(chosen.values()))
    common.show("weights", errors=names)


if __name__ == "__main__":
    main()
