"""DataPrep's one global step: drop what is unreadable or repeated, and decide the splits."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Mapping

from offnorm.base import digests, text
from offnorm.data import levels, splitting
from offnorm.data.records import Summary
from offnorm.data.staging import Route, Row

ENOUGH_TO_CALIBRATE = 20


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
    cross_fitted: bool = False  # whether the training images calibrate too


def decide(all_rows: Iterable[Row], plan: Plan) -> tuple[list[Route], Summary]:
    """Where each usable row goes, and what was found. There are no routes if the summary has a `failure`."""
    # Of identical images the first is kept, and that must be a confirmed one.
    rows = sorted(all_rows, key=lambda row: (not row.entry.confirmed, row.entry.name, row.unit, row.position))
    summary = Summary(mpp=plan.mpp, skipped=[(_name(row), text.printable(row.problem)) for row in rows if row.problem])
    kept = _distinct([row for row in rows if not row.problem], plan.taken, summary)
    _remark(kept, summary)
    summary.failure = _failure(len(rows), kept, summary, plan)
    if plan.rest == splitting.RECONSTRUCTION:  # a model that has learned a blank image passes a dead camera's
        kept = [row for row in kept if not row.flat_colour]
    if summary.failure or not kept:
        return [], summary
    places: dict[str, dict[int, tuple[str, int]]] = collections.defaultdict(dict)
    described = []
    for split, members in sorted(_split(kept, plan, summary).items()):
        summary.counts[split] = len(members)
        blocks = {key: number for number, key in enumerate(sorted({key for key, _ in members}))}
        for key, row in members:
            places[row.unit][row.position] = (split, blocks[key])
            described.append(f"{split}{row.digest}{row.entry.anomalous}{blocks[key]}")
    summary.digest = digests.key_of(*described, length=24)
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
    if blank := [_name(row) for row in kept if row.flat_colour]:
        summary.warnings.append(
            f"Found {text.count(len(blank), 'blank image')}, of one flat colour: {text.some(blank)}. "
            "No such image is learned."
        )


def _failure(listed: int, kept: list[Row], summary: Summary, plan: Plan) -> str:
    if plan.least and (conflict := levels.conflict(kept)):
        return conflict
    if len(summary.skipped) > plan.max_unreadable * listed:
        reasons = text.some([f"{name} ({reason})" for name, reason in summary.skipped])
        return (
            f"{len(summary.skipped):,} of {listed:,} files are unreadable: {reasons}. Replace or remove them, "
            f"or raise data.max_unreadable (now {plan.max_unreadable:.0%})."
        )
    if len(kept) < plan.least:
        copies = f" ({len(summary.duplicates):,} more are identical copies)" if summary.duplicates else ""
        return (
            f"The data has {text.count(len(kept), 'usable normal image')}{copies}, and training needs at least "
            f"{plan.least} different ones. Add more."
        )
    if sum(not row.flat_colour for row in kept) < plan.least:
        blank = [_name(row) for row in kept if row.flat_colour]
        return (
            f"{len(blank):,} of the {len(kept):,} normal images are blank ({text.some(blank)}), and training needs at "
            f"least {plan.least} that show something different. Check the camera or the export that made them."
        )
    return ""


def _split(rows: list[Row], plan: Plan, summary: Summary) -> dict[str, list[tuple[str, Row]]]:
    """The rows of each split, up to its cap, each with the key of its block."""
    keys, splits = _assign_test(rows, plan) if plan.rest == splitting.EVAL else _assign_training(rows, plan, summary)
    members = collections.defaultdict(list)
    for key, row in sorted(
        zip(keys, rows, strict=True), key=lambda pair: (not pair[1].entry.confirmed, pair[1].digest)
    ):
        members[splits[key]].append((key, row))
    caps = {quota.split: quota.most for quota in plan.quotas}
    return {split: found[: caps.get(split, plan.most_rest)] for split, found in members.items()}


def _assign_test(rows: list[Row], plan: Plan) -> tuple[list[str], dict[str, str]]:
    """Each row's block, and each block's split: `eval`, or `labelled` if there is a quota for that."""
    if not plan.quotas or any(row.entry.role == "validation" for row in rows):
        # The user has drawn the line between the two, or there is none to draw.
        for_validation = plan.quotas[0].split if plan.quotas else plan.rest
        splits = {row.digest: for_validation if row.entry.role == "validation" else plan.rest for row in rows}
        return [row.digest for row in rows], splits
    keys, splits = [f"{row.entry.anomalous}{row.entry.group or row.digest}" for row in rows], {}
    for label in ("True", "False"):  # one by one, so that both splits get images of both
        sizes = collections.Counter(key for key in keys if key.startswith(label))
        splits |= splitting.assign(sizes, plan.quotas, plan.rest)
    return keys, splits


def _assign_training(rows: list[Row], plan: Plan, summary: Summary) -> tuple[list[str], dict[str, str]]:
    """Each row's block (its group, or else the image itself), and each block's split."""

    def is_too_small_a_holdout(quota: splitting.Quota) -> bool:
        return quota.split == splitting.HOLDOUT and quota.share * len(rows) < 3 and quota.share < 0.2

    keys = [row.entry.group or row.digest for row in rows]
    blocks = len(set(keys))
    summary.grouped = any(row.entry.group for row in rows)

    def would_waste_a_group(quota: splitting.Quota) -> bool:
        """Under cross-fitting every group calibrates anyway, so a tiny split must not keep one from training."""
        calibrates = quota.split != splitting.HOLDOUT
        return calibrates and plan.cross_fitted and summary.grouped and quota.share * blocks < 0.5

    quotas = [quota for quota in plan.quotas if not is_too_small_a_holdout(quota)]
    quotas_of_groups = [quota for quota in quotas if not would_waste_a_group(quota)]
    needed = len(quotas_of_groups) + 2
    if blocks >= needed:
        summary.split_by_group = summary.grouped
        return keys, _assign_blocks(keys, rows, quotas_of_groups, plan.rest, summary)
    summary.warnings.append(
        f"There are too few groups or slides ({blocks}) to split by, so images are split one by one. "
        f"New groups may then raise more false alarms than chosen; add groups to reach {needed}."
    )
    keys = [row.digest for row in rows]
    return keys, _assign_blocks(keys, rows, quotas, plan.rest, summary)


def _assign_blocks(
    keys: list[str], rows: list[Row], quotas: list[splitting.Quota], rest: str, summary: Summary
) -> dict[str, str]:
    """A confirmed image was picked for its score, so its block is learned, and neither calibrates nor tests."""
    picked = {key for key, row in zip(keys, rows, strict=True) if row.entry.confirmed}
    others = collections.Counter(key for key in keys if key not in picked)
    is_enough = len(others) > len(quotas) and others.total() >= min(ENOUGH_TO_CALIBRATE, len(rows) / 2)
    if is_enough or not picked:
        return splitting.assign(others, quotas, rest) | dict.fromkeys(picked, rest)
    summary.confirmed_calibrate = True
    summary.warnings.append(
        "Too few images are left without the confirmed ones, so those help to set the threshold. If they were picked "
        "for their high scores, it will be too high; add ordinary good images."
    )
    return splitting.assign(collections.Counter(keys), quotas, rest)


def _describe(rows: list[Row], summary: Summary) -> None:
    heights, widths = zip(*(row.size for row in rows), strict=True)
    summary.typical = (statistics.median_low(heights), statistics.median_low(widths))
    summary.uniform = len({row.size for row in rows}) == 1
    summary.grey = all(row.grey for row in rows)
    summary.classes = sorted({text.printable(row.entry.image_class) for row in rows} - {""})
    summary.confirmed = sum(row.entry.confirmed for row in rows)
    summary.levels = levels.fit(rows)
