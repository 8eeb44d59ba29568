"""How much of each training image is sampled, so that memory does not grow with their number."""

import dataclasses
import math

from offnorm.images import poses
from offnorm.reconstructors.base import Context

WHOLE_ENTRIES = 512  # in a book of whole images, for each orientation
COPIES_WORTH = 128  # all the changed copies give at most as many patches as so many images


@dataclasses.dataclass(frozen=True)
class Plan:
    patches: int  # of each view, in each of the normal poses
    normal_poses: tuple[str, ...]  # in which all that the image shows is normal
    poses: tuple[str, ...]  # those, and the ones in which it is normal only as a whole

    @classmethod
    def of(cls, context: Context) -> "Plan":
        """Other poses fill the room that the upright images leave in the sample, so many images need none."""
        settings, images = context.settings.codebook, context.images
        cells = context.frame.area // context.frame.stride**2
        room = max(1, settings.sample // (images * cells))
        normal = (poses.UPRIGHT, *settings.normal_poses)[:room]
        orientations = min(settings.orientations, math.ceil(WHOLE_ENTRIES * settings.orientations / images))
        every = tuple(dict.fromkeys(poses.POSES[:orientations] + normal))
        return cls(max(1, min(settings.sample // images, cells)), normal, every)

    def for_copies(self, context: Context) -> "Plan":
        """Each copy costs a look at the image and a further patch costs little, so fewer copies give more each."""
        cells = context.frame.area // context.frame.stride**2
        patches = self.patches * COPIES_WORTH // context.settings.codebook.copies
        return Plan(max(1, min(patches, cells)), (poses.UPRIGHT,), (poses.UPRIGHT,))
