"""What learning did, for the user."""

import dataclasses

from offnorm.base import text
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model.card import Card
from offnorm.updating.blinding import Effect


@dataclasses.dataclass(frozen=True)
class Change:
    """A judged image under the old model, and `after`: under a new one that has learned from the other images alone."""

    entry: Entry
    digest: str
    score_before: float
    score_after: float
    flagged_before: bool
    flagged_after: bool  # so this is the estimate for a new image like it
    flagged_now: bool  # by the new model itself


@dataclasses.dataclass(frozen=True)
class Outcome:
    card: Card
    reviewed: list[Change]  # one for each different image
    declined: str  # why the new model is no better than the old, if it has learned nothing at all
    notes: list[str]  # on what it has learned
    effect: Effect

    def describe(self) -> str:
        """In a few lines of plain words."""
        good, bad = ([one for one in self.reviewed if one.entry.anomalous == is_bad] for is_bad in (False, True))
        lines = [f"Read {len(good):,} good and {len(bad):,} bad verdicts."]
        if self.declined:
            lines.append(self.declined)
        else:
            lines += [*self.notes, "As an estimate for new images, each was judged as if it had no verdict:"]
            for name, own, is_wrong in (("Bad images missed", bad, False), ("Good images rejected", good, True)):
                before = sum(one.flagged_before == is_wrong for one in own)
                after = sum(one.flagged_after == is_wrong for one in own)
                lines += [f"  {name}: {before:,} of {len(own):,} before, {after:,} now."] if own else []
        for verb, own, is_wrong in (("passes", bad, False), ("rejects", good, True)):
            if wrong := [text.printable(one.entry.name) for one in own if one.flagged_now == is_wrong]:
                label = "good" if is_wrong else "bad"
                lines.append(
                    f"The new model {verb} {len(wrong):,} of the {len(own):,} {label} images: {text.some(wrong)}."
                )
        if good and not any(one.flagged_now for one in good):
            rejected = sum(one.flagged_before for one in good)
            lines.append(f"Every image judged good passes from now on; the old model rejected {rejected:,}.")
        return "\n".join([*lines, self.effect.describe()])
