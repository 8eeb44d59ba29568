"""DataPrep's one global step: drop what is unreadable or repeated, and decide the splits."""

import collections
import dataclasses
import hashlib
import statistics
from collections.abc import Iterable, Mapping

from offnorm.base import text
from offnorm.data import splitting
from offnorm.data.records import Summary
from offnorm.data.staging import Route, Row
from offnorm.runtime.frame import Levels


@dataclasses.dataclass(frozen=True)
class Plan:
    """How rows become splits: each quota in turn, then the rest."""

    quotas: list[splitting.Quota]
    rest: str
    most_rest: int
    max_unreadable: float
    least: int = 0
    taken: Mapping[str, str] = dataclasses.field(default_factory=dict)  # digests of training images, to their paths
    mpp: float | None = None


def decide(all_rows: Iterable[Row], plan: Plan) -> tuple[list[Route], Summary]:
    rows = sorted(all_rows, key=lambda row: (row.entry.name, row.unit, row.position))
    summary = Summary(mpp=plan.mpp, skipped=[(_name(row), text.printable(row.problem)) for row in rows if row.problem])
    kept = _distinct([row for row in rows if not row.problem], plan.taken, summary)
    _remark(kept, summary)
    summary.failure = _failure(len(rows), len(kept), summary, plan)
    if summary.failure or not kept:
        return [], summary
    places: dict[str, dict[int, tuple[str, int]]] = collections.defaultdict(dict)
    digest = hashlib.sha256()
    for split, members in sorted(_split(kept, plan, summary).items()):
        summary.counts[split] = len(members)
        blocks = {key: number for number, key in enumerate(sorted({key for key, _ in members}))}
        for key, row in members:
            places[row.unit][row.position] = (split, blocks[key])
            digest.update(f"{split}{row.digest}{row.entry.anomalous}{blocks[key]}".encode())
    summary.digest = digest.hexdigest()[:24]
    _describe(kept, summary)
    return [Route(unit, positions) for unit, positions in places.items()], summary


def _name(row: Row) -> str:
    return text.printable(row.entry.name)


def _distinct(rows: list[Row], taken: Mapping[str, str], summary: Summary) -> list[Row]:
    seen, kept = dict(taken), []
    for row in rows:
        if row.digest in seen:
            summary.duplicates.append((_name(row), seen[row.digest]))
        else:
            seen[row.digest] = _name(row)
            kept.append(row)
    return kept


def _remark(kept: list[Row], summary: Summary) -> None:
    if summary.skipped:
        reasons = [f"{name} ({reason})" for name, reason in summary.skipped]
        summary.warnings.append(f"Skipped {text.count(len(reasons), 'unreadable file')}: {text.some(reasons, 10)}.")
    if summary.duplicates:
        pairs = [f"{name} (the same image as {first})" for name, first in summary.duplicates]
        summary.warnings.append(f"Left out {text.count(len(pairs), 'duplicate')}: {text.some(pairs, 5)}.")
    if notes := [text.printable(f"{row.entry.name}: {row.note}") for row in kept if row.note]:
        summary.warnings.append(f"{text.some(notes, 5)}.")


def _failure(listed: int, kept: int, summary: Summary, plan: Plan) -> str:
    if len(summary.skipped) > plan.max_unreadable * listed:
        reasons = text.some([f"{name} ({reason})" for name, reason in summary.skipped])
        return (
            f"{len(summary.skipped):,} of {listed:,} files are unreadable: {reasons}. Replace or remove them, "
            f"or raise data.max_unreadable (now {plan.max_unreadable:.0%})."
        )
    if kept < plan.least:
        copies = f" ({len(summary.duplicates):,} more are identical copies)" if summary.duplicates else ""
        return (
            f"The data has {text.count(kept, 'usable normal image')}{copies}, and training needs at least "
            f"{plan.least} different ones. Add more."
        )
    return ""


def _split(rows: list[Row], plan: Plan, summary: Summary) -> dict[str, list[tuple[str, Row]]]:
    quotas = plan.quotas
    if plan.rest == splitting.EVAL and (not quotas or any(row.entry.role == "validation" for row in rows)):
        # The user has drawn the line between the two, or there is none to draw.
        keys = [row.digest for row in rows]
        splits = {
            row.digest: quotas[0].split if quotas and row.entry.role == "validation" else plan.rest for row in rows
        }
    elif plan.rest == splitting.EVAL:
        keys, splits = [f"{row.entry.anomalous}{row.entry.group or row.digest}" for row in rows], {}
        for label in ("True", "False"):
            splits |= splitting.assign(collections.Counter(k for k in keys if k.startswith(label)), quotas, plan.rest)
    else:
        keys = [row.entry.group or row.digest for row in rows]
        quotas = [q for q in quotas if q.split != splitting.HOLDOUT or q.share * len(rows) >= 3 or q.share >= 0.2]
        if len(set(keys)) < len(quotas) + 2:
            summary.warnings.append(
                f"There are too few groups or slides ({len(set(keys))}) to split by, so images are split one by one. "
                f"New groups may then raise more false alarms than chosen; add groups to reach {len(quotas) + 2}."
            )
            keys = [row.digest for row in rows]
        splits = splitting.assign(collections.Counter(keys), quotas, plan.rest)
    members = collections.defaultdict(list)
    for key, row in sorted(zip(keys, rows, strict=True), key=lambda pair: pair[1].digest):
        members[splits[key]].append((key, row))
    most = {quota.split: quota.most for quota in quotas}
    return {split: found[: most.get(split, plan.most_rest)] for split, found in members.items()}


def _describe(rows: list[Row], summary: Summary) -> None:
    summary.typical = (statistics.median_low(r.size[0] for r in rows), statistics.median_low(r.size[1] for r in rows))
    summary.uniform = len({row.size for row in rows}) == 1
    summary.grey = all(row.grey for row in rows)
    summary.classes = sorted({text.printable(row.entry.image_class) for row in rows} - {""})
    if deep := [row.span[1] for row in rows if row.dtype == "uint16"]:
        summary.levels = Levels(white_16=Levels.white_for(max(deep)))
    if spans := [row.span for row in rows if row.dtype == "float32"]:
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        if low >= 0 and low <= high / 2 and high <= 65535:  # one of the usual ranges
            low, high = 0.0, 1.0 if high <= 2 else Levels.white_for(high)
        summary.levels = Levels(white_16=summary.levels.white_16, float_range=(low, max(high, low + 1e-6)))
