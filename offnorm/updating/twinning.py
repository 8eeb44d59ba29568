"""Grouping the images of an update as training does, so that frames of a few parts do not count as many parts."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.base import progress
from offnorm.calibration import passes
from offnorm.calibration.cases import Case
from offnorm.data import grouping
from offnorm.reconstructors.descriptors import SUMMARY
from offnorm.runtime.model.frame import Frame
from offnorm.updating.normals import NewImage

COPIES = 32  # changed ones, which show how close twins lie


def grouped(
    images: Sequence[NewImage],
    summaries: np.ndarray,
    products: Sequence[str],
    reconstructing: passes.Reconstructing,
    frame: Frame,
) -> list[NewImage]:
    """The images, each with the group that it was named to be in, or is found to be in."""
    copies = None
    if frame.tolerance.needs_copies:
        cases = [Case(tf.constant(image.encoded()), copy=number) for number, image in enumerate(images[:COPIES])]
        copies = np.stack([found[SUMMARY] for _, found in reconstructing.over(cases, len(cases))])
    named = np.unique([image.entry.group or image.digest for image in images], return_inverse=True)[1]
    names = [image.entry.name for image in images]
    settled = grouping.settle(grouping.Images.of(names, products, named, summaries, copies))
    if not settled.found:
        return list(images)
    progress.say(f"The images fall into {len(set(settled.groups)):,} groups of {settled.found}. Each counts as one.")
    return [
        dataclasses.replace(image, entry=dataclasses.replace(image.entry, group=f"group-{number}"))
        for image, number in zip(images, settled.groups, strict=True)
    ]
