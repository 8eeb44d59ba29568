"""A review as the page gets it, in JSON."""

import dataclasses
import json
import posixpath
from typing import Any

from offnorm.base import digests, text
from offnorm.evaluation import words
from offnorm.reviewing import learn_view, likeness, ordering, slide_views
from offnorm.reviewing.review import LEARNING, RELEASING, SCORING, Item, Review
from offnorm.reviewing.scores import ScoredImage
from offnorm.reviewing.slides import Region
from offnorm.reviewing.verdict import Verdict, stamp_of

Json = dict[str, Any]
SHOWN_PROBLEMS = 200
PASSED_CANDIDATES = 500


def state(review: Review) -> Json:
    """All that is small, and revisions that tell when to fetch the queue or the verdicts again."""
    is_scoring = review.worker.has(SCORING)  # first, so that the revisions are of a complete queue if it is false
    found, activity, verdicts = review.findings, review.worker.activity, review.verdicts
    on_slides = digests.key_of(repr([one.id for one in verdicts.values() if one.slide_key]))
    stage, reason = learn_view.stage(review)
    in_use = review.models.in_use
    line = learn_view.line(review) if len(review.models.ids) > 1 else None
    failures = {name: failure for name, failure in review.worker.failures.items() if name in (SCORING, RELEASING)}
    failures |= {LEARNING: reason if stage == "failed" else "", "exporting": review.records.export_failure}
    return {
        "launch": review.launch,
        "review": digests.key_of(text.printable(review.folder)),
        "model": found.card.id,
        "activity": activity and dataclasses.asdict(activity),
        "is_scoring": is_scoring,
        "failures": {name: failure for name, failure in failures.items() if failure},
        "problems": len(found.problems),
        "copies": sum(map(len, found.copies.copy().values())),
        "round": stage,
        "outdated": in_use.outdated(verdicts.values()),
        "is_line_behind": bool(line and not line["is_releasing"] and line["served"] != in_use.id),
        "slide_revision": on_slides,
        "queue_revision": f"{found.revision} {on_slides}",
        "verdict_revision": digests.key_of(repr([one.id for one in verdicts.values()])),
        "numbered": review.records.numbered,
    }


def problems(review: Review) -> list[Json]:
    return [dataclasses.asdict(problem) for problem in review.findings.problems[:SHOWN_PROBLEMS]]


def verdict(one: Verdict) -> Json:
    facts = {"id": one.id, "key": one.key, "label": one.label, "kind": one.kind}
    return facts | {"boxes": one.details.boxes, "slide": one.slide_key}


def queue(review: Review) -> list[Json]:
    """Every item, most useful first. Slides come before images."""
    found = review.findings
    rows = list(slide_views.rows(review))
    images = list(found.images.values())
    folders = found.sources.folder_names
    for image, reason in ordering.in_order(images, found.card.thresholds):
        folder, name = posixpath.split(image.path)
        reason = "rejected" if image.path in found.sources.rejected else reason
        product = "unknown" if image.product == "" else image.product
        folder = folders.get(folder) or posixpath.basename(folder)  # a judged image may be from an earlier review
        rows.append({"key": image.key, "name": name, "folder": folder, "reason": reason, "product": product})
    return rows


def item(review: Review, shown: Item) -> Json:
    """What the viewer needs. `answer` is the model's, and `words` explain it."""
    if isinstance(shown, ScoredImage):
        return _image(review, shown)
    return slide_views.region(review, shown) if isinstance(shown, Region) else slide_views.slide(review, shown)


def _image(review: Review, image: ScoredImage) -> Json:
    thresholds = review.findings.card.thresholds.of(image.product)
    drawings = review.findings.cache.drawings(image.key)
    labels = json.loads(drawings.labels)
    found = "; ".join(dict.fromkeys(label["text"] for label in labels))
    sentences = [f"Found: {found}."] if found else []
    sentences += [] if image.product == "" else [words.compared(image.score, thresholds)]
    sentences += [words.why_flagged(image.product, image.outlined_share)] if image.is_anomaly else []
    sentences += [f"Note: {image.note}."] if image.note else []
    if copies := [posixpath.basename(path) for path in review.findings.copies.get(image.key, ())]:
        sentences.append(
            f"Its verdict also counts for {text.count(len(copies), 'identical file')}: {text.some(copies)}."
        )
    if stamp_of(image.path) != image.stamp and image.key in review.verdicts:
        sentences.append("Its file has changed or gone, so this is the review's own copy.")
    answer = "Flagged" if image.is_anomaly else "Passed"
    if reason := review.findings.sources.rejected.get(image.path):
        answer, sentences = "Rejected", [f"It could not be inspected when it came in: {reason}.", *sentences]
    return {
        "type": "image",
        "path": image.path,
        "size": image.size[::-1],
        "answer": answer,
        "tone": "good" if answer == "Passed" else "bad",
        "words": " ".join(filter(None, sentences)),
        "figures": f"Score {image.score:.2f}, threshold {thresholds.image:.2f}",
        "outline": json.loads(drawings.outline),
        "labels": labels,
        "similar": _similar(review, image),
    }


def _similar(review: Review, image: ScoredImage) -> Json | None:
    """From the images that are known to be good or, if there are none, from those that passed."""
    found, verdicts = review.findings, review.verdicts
    images = found.images.copy()
    known = found.training.copy() | {
        key: images[key] for key, one in verdicts.items() if one.label == "good" and key in images
    }
    judged_bad = {key for key, one in verdicts.items() if one.label == "bad"}
    other = likeness.nearest(image, [one for key, one in known.items() if key not in judged_bad])
    source = "a training image" if other and other.key in found.training else "you judged it good"
    if other is None:
        passed = [one for key, one in images.items() if not one.is_anomaly and key not in judged_bad]
        other = likeness.nearest(image, sorted(passed, key=lambda one: one.score)[:PASSED_CANDIDATES])
        source = "it passed, but nobody has confirmed it"
    if other is None:
        return None
    name = found.training_names.get(other.path) or posixpath.basename(other.path)
    return {"key": other.key, "name": name, "source": source, "size": other.size[::-1]}
