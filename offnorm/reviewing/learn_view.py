"""The Learn screen as the page gets it, in JSON."""

import posixpath
from typing import Any

from offnorm.base import files
from offnorm.reviewing import comparing, examples, models
from offnorm.reviewing.review import COMPARING, LEARNING, RELEASING, Review
from offnorm.reviewing.rounds import Doubt, Round
from offnorm.updating import verdicts as teaching

Json = dict[str, Any]
SHOWN_CHANGES = 200
DROPPED = "It was dropped, because the review stopped before it was ready. Every verdict is saved."


def stage(review: Review) -> tuple[str, str]:
    """Where the open round stands, and why if it has `failed` or is `outdated`."""
    with review.lock:
        # In this order, since a job ends only after it has left its result.
        is_working = review.worker.has(LEARNING) or review.worker.has(COMPARING)
        current, failures = review.rounds.current, review.worker.failures
        if current is None:
            return "none", ""
        if is_working:
            return "working", ""
        if current.doubts:
            return "doubts", ""
        if current.proposal is None:
            return "failed", failures.get(LEARNING, DROPPED)
        if reason := review.why_outdated():
            return "outdated", reason
        if current.proposal.declined:
            return "declined", current.proposal.declined
        return ("ready", "") if review.comparison else ("failed", failures.get(COMPARING, DROPPED))


def view(review: Review) -> Json:
    """Whether the model can learn, the open round, and the models so far."""
    with review.lock:
        (name, reason), current = stage(review), review.rounds.current
        verdicts, in_use = review.records.decided, review.models.in_use
        entries, installed = examples.entries_of(verdicts, review.folder), files.join(review.folder, models.IN_USE)
        return {
            "why_not": teaching.why_not(review.models.folder_of(review.models.start)),
            "too_few": teaching.too_few(entries),
            "advice": teaching.advice(entries),
            "is_learned": bool(verdicts) and set(in_use.contents) == {one.content for one in verdicts},
            "stage": name,
            "reason": reason,
            "changed_meanwhile": name == "working" and review.why_outdated(),
            "doubts": [_doubt(review, current, one) for one in current.doubts] if current else [],
            "proposal": _proposal(review, current) if current and name == "ready" else None,
            "versions": [_version(review, one) for one in review.models.history.versions],
            "installed": installed if files.exists(installed) else None,
            "line": line(review),
        }


def _version(review: Review, version: models.Version) -> Json:
    return version.model_dump(include={"id", "origin", "time", "verdicts"}) | {
        "in_use": version.id == review.models.in_use.id,
        "available": review.models.has(version.id),
        "outdated": version.outdated(review.records.decided),
    }


def line(review: Review) -> Json | None:
    if review.line is None:
        return None
    return {
        "is_releasing": review.worker.has(RELEASING),
        "served": review.line.served(),
        "folder": review.line.gate.serving_dir,
        "result": review.line.result,
    }


def _doubt(review: Review, asked: Round, doubt: Doubt) -> Json:
    changed, verdict = asked.changed(review.records.decided), review.verdicts.get(doubt.key)
    is_checked = verdict is not None and verdict.content in review.rounds.checked
    shown = _judged(review, doubt.key)
    if doubt.box and (image := review.findings.images.get(doubt.key)):
        shown["box"] = [value / side for value, side in zip(doubt.box, image.size[::-1] * 2, strict=True)]
    return shown | {
        "reason": doubt.reason,
        "like": _judged(review, doubt.like) if doubt.like else None,
        "is_settled": is_checked or bool(changed & {doubt.key, doubt.like}),
    }


def _judged(review: Review, key: str) -> Json:
    verdict, image = review.verdicts.get(key), review.findings.images.get(key)
    path = image.path if image else verdict.path if verdict else ""
    said = None
    if verdict and verdict.is_decided:
        said = verdict.model_dump(include={"id", "label", "kind"}) | {"slide": verdict.slide_key}
    return {"key": key, "name": posixpath.basename(path), "is_image": image is not None, "said": said}


def _proposal(review: Review, ended: Round) -> Json:
    assert ended.proposal is not None and review.comparison is not None
    found, pairs = review.findings, review.comparison.pairs()
    changes = [
        _judged(review, after.key) | {"flagged": after.is_anomaly}
        for before, after in pairs
        if before.is_anomaly != after.is_anomaly
    ]
    changes.sort(key=_worst_first)
    labels = {key: one.label for key, one in review.verdicts.items()}
    basis = "" if found.card.id == ended.start else "The rest compares it with the model that you started with. "
    return {
        "id": ended.proposal.id,
        "notes": [*ended.proposal.notes, basis + ended.proposal.effect],
        "compared": len(pairs),
        "is_sample": len(found.sources.images) > comparing.MOST_COMPARED,
        "changed": len(changes),
        "changes": changes[:SHOWN_CHANGES],
        "passed_bad": [
            _judged(review, after.key) for _, after in pairs if labels.get(after.key) == "bad" and not after.is_anomaly
        ],
        "estimate": comparing.estimate(ended, found, review.models.in_use),
    }


def _worst_first(change: Json) -> tuple[int, bool]:
    """Those against a verdict, then those that nobody has judged; and of each, first those that now pass."""
    if change["said"] is None:
        return 1, change["flagged"]
    return 2 * (change["flagged"] == (change["said"]["label"] == "bad")), change["flagged"]
