"""`offnorm learn`"""

import argparse
import dataclasses
import shlex
import sys
from collections.abc import Sequence

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.config import loading
from offnorm.config.by_component import LearnSettings
from offnorm.pipeline.commands import changing
from offnorm.pipeline.settings import require_sections
from offnorm.pipeline.terminal import Terminal
from offnorm.reviewing import verdict_lists
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model import card
from offnorm.updating.verdicts import DOUBTS_PAGE, Doubt, DoubtError

ANSWERS = {"g": "good", "b": "bad", "s": "skip"}


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    require_sections(args.set, "learn", ("threshold", "data", "export", "evaluation"))
    before = {"threshold": card.Card.load(card.find(args.model)).thresholds.settings.model_dump()}
    settings = loading.assigned(LearnSettings, changing.own_assignments(args), before)
    if settings.export.outputs:
        raise OffnormError("--set export.outputs: learn keeps the model's outputs. Train again to change them.")
    entries, gate = verdict_lists.list_verdicts(args.verdicts, settings.data), changing.gate_for(args)
    with changing.new_model(args, terminal, DOUBTS_PAGE) as scratch:
        entries = _learn(args, entries, settings, scratch)
    return changing.release(gate, args.out, entries, terminal)


def _learn(args: argparse.Namespace, entries: list[Entry], settings: LearnSettings, out: str) -> list[Entry]:
    """Returns the verdicts as they stand once the doubts are answered."""
    from offnorm.updating import doubt_page, learning

    checked = list(args.checked)
    while True:
        try:
            outcome = learning.learn(args.model, entries, out, settings.threshold, settings.export.learnable, checked)
        except DoubtError as error:
            page = doubt_page.write(error.doubts, args.out)
            answers = _ask(error.doubts, page) if sys.stdin and sys.stdin.isatty() else None
            if answers is None:
                flags = " ".join(shlex.quote(f"--checked={doubt.entry.name}") for doubt in error.doubts)
                raise error.settled_by(flags, page) from None
            checked += answers
            entries = [_as_answered(one, answers.get(one.path)) for one in entries if answers.get(one.path) != "skip"]
        else:
            files.remove(files.join(args.out, DOUBTS_PAGE))
            progress.say(outcome.describe())
            return entries


def _ask(doubts: Sequence[Doubt], page: str) -> dict[str, str] | None:
    """By the image's path. None if the input ends first."""
    progress.say(f"Some verdicts may be wrong. {page} has the pictures. Your answers change no file.")
    answers = {}
    for doubt in doubts:
        progress.say(doubt.describe())
        while doubt.entry.path not in answers:
            progress.say("Is it good or bad? Type g or b, or s to skip it.")
            if not (line := sys.stdin.readline()):
                return None
            typed = line.strip().lower()
            if (answer := ANSWERS.get(typed, typed)) in ANSWERS.values():
                answers[doubt.entry.path] = answer
    return answers


def _as_answered(entry: Entry, answer: str | None) -> Entry:
    return dataclasses.replace(entry, anomalous=answer == "bad") if answer else entry
