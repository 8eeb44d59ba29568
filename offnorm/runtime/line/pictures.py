"""The maps and overlays of `watch`, within a disk quota."""

import collections
import contextlib
import dataclasses
import os
import re

from ...base import access, files, progress
from ..batch import batch_job
from ..batch.picture_files import MAPS, OVERLAYS
from ..batch.tables import Scored
from .inspector import Inspection
from .spool import Spool

_OURS = re.compile(r"(\d{6,})-.*\.(?:npy|png)")


class Pictures:
    """The oldest make room. `quota` is in bytes, for both kinds together."""

    def __init__(self, request: batch_job.Request, quota: int, spool: Spool) -> None:
        self._request, self._quota, self._spool = request, quota, spool
        self._is_failing = False
        folders = [files.join(request.out, one) for one in (MAPS, OVERLAYS) if request.maps or request.overlays]
        found = sorted(
            (int(match[1]), files.join(folder, name))
            for folder in folders
            for name in files.names(folder)
            if (match := _OURS.fullmatch(name))
        )
        self._sizes = collections.OrderedDict((path, os.path.getsize(path)) for _, path in found)
        self._used = sum(self._sizes.values())
        self._shrink_to(quota)

    def write(self, inspection: Inspection, path: str, index: int, mode: int) -> Scored:
        """Returns the image's rows. A full disk must not stop the verdicts."""
        found = dataclasses.replace(inspection.found, path=path)
        if found.anomaly_map is None or not self._request.pictures(index, path):
            return Scored.for_result(path, found)
        # They are drawn where nobody else can look, and get their mode before they move.
        drafting = dataclasses.replace(self._request, out=self._spool.folder)
        drafts = drafting.pictures(index, path)
        try:
            self._spool.make_folder()
            scored = batch_job.write_pictures(drafting, inspection.model, index, found, inspection.picture)
            self._place(dict(zip(drafts, self._request.pictures(index, path), strict=True)), mode)
        except OSError as error:
            if not self._is_failing:
                progress.warn(f"Cannot keep a map or an overlay: {error}. Scoring goes on; check --out and --quota.")
            self._is_failing = True
            for draft in drafts:
                files.remove(draft)
            return Scored.for_result(path, found)
        self._is_failing = False
        return scored

    def _place(self, targets: dict[str, str], mode: int) -> None:
        sizes = {draft: os.path.getsize(draft) for draft in targets}
        if sum(sizes.values()) > self._quota:
            raise OSError("one image's are larger than the whole quota")
        self._shrink_to(self._quota - sum(sizes.values()))
        for draft, target in targets.items():
            access.narrow(draft, mode)
            files.make_folder(os.path.dirname(target))
            files.rename(draft, target)
            self._used += sizes[draft] - self._sizes.pop(target, 0)
            self._sizes[target] = sizes[draft]

    def _shrink_to(self, size: int) -> None:
        while self._used > size:
            oldest = next(iter(self._sizes))
            # One that is open in a viewer on Windows stays until the next start, and must not stop all later ones.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                os.remove(oldest)
            self._used -= self._sizes.pop(oldest)
