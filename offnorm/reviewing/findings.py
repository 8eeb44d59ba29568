"""What one model finds in a review's images and slides. It fills up in the background while the page reads it."""

import collections
import contextlib
import dataclasses
import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence

import offnorm
from offnorm.base import digests, files, progress
from offnorm.base.errors import OffnormError
from offnorm.config.slides import SlideSettings
from offnorm.export.saved_model import batch
from offnorm.reviewing import likeness, scores, slide_pictures, slides
from offnorm.reviewing.scores import Problem, ScoredImage
from offnorm.reviewing.slides import OutlinedSlide
from offnorm.reviewing.sources import Sources, slide_results
from offnorm.reviewing.verdict import Verdict, stamp_of
from offnorm.runtime.model import card
from offnorm.slides.reading import storage

CACHE = "cache"
HEAD_START = 32  # images that are scored before the training images, so that the queue opens soon


class Findings:
    """Only `fill` adds to it. Other threads copy a dictionary before they loop over it."""

    def __init__(self, model: str, sources: Sources, folder: str, verdicts: Iterable[Verdict]) -> None:
        self.model, self.card, self.sources = model, card.Card.load(model), sources
        self._folder = files.join(folder, CACHE)
        self.cache = scores.Cache(self._folder, self.card.id)
        self.images: dict[str, ScoredImage] = {}  # by key, so that copies of an image count once
        self.copies: dict[str, list[str]] = collections.defaultdict(list)  # by key, the other files with those pixels
        self.seen = frozenset(card.Seen.by(model))  # the keys of the images that the model was made from
        self.training: dict[str, ScoredImage] = {}
        self.training_names: dict[str, str] = {}  # by the path of each copy
        self.slides: dict[str, OutlinedSlide] = {}
        self.problems = [Problem(*error) for error in dict.fromkeys(sources.errors)]
        self._done: set[str] = set()
        self._unscored = set(sources.images)
        judged = (one for one in verdicts if one.details.copies and not one.slide_key)
        self._judged = {files.join(folder, one.details.copies[0]): one for one in judged}  # by the review's own file
        self._restored: set[str] = set()  # the keys of those that were scored from that file

    @property
    def revision(self) -> str:
        """Changes when the queue does."""
        return f"{self.card.id} {len(self.images)} {len(self._restored)} {len(self.slides)}"

    def fill(self, run_model: str) -> None:
        """Goes on from where it was interrupted. `run_model` is the model whose run may hold the training images."""
        self._open_outlined()
        self._take_from_cache(self.sources.images)
        pending = [path for path in self.sources.images if path not in self._done]
        self._score(pending[:HEAD_START], self._report)
        waiting = set(pending) - self._done
        self._restore(lambda one: one.path not in waiting or one.details.stamp != stamp_of(one.path))
        if self.sources.images:
            self.training_names = likeness.unpack_training_images(run_model, files.join(self._folder, "good"))
            self._take_from_cache(list(self.training_names))
            # Two of the queue for each training image, so that the queue keeps ahead of the person.
            mixed = itertools.zip_longest(pending[HEAD_START::2], pending[HEAD_START + 1 :: 2], self.training_names)
            self._score([path for three in mixed for path in three if path], self._report)
        self._restore(lambda _: True)
        for slide in self.sources.slides:  # one at a time, so that each joins the queue as soon as it is outlined
            if slide not in self._done:
                self._outline(slide)

    def fill_with(self, paths: Sequence[str], step: str) -> None:
        """Scores only these of the sources' images, and all that have a verdict. `step` names that for the user."""
        self._take_from_cache(paths)
        self._score(paths, lambda done, total: progress.advance(step, done, total))
        self._restore(lambda _: True)

    def _restore(self, is_due: Callable[[Verdict], bool]) -> None:
        """Adds judged images from the review's own files, so that a verdict can be seen and corrected for good."""
        missing = (path for path, one in self._judged.items() if one.key not in self.images and is_due(one))
        paths = list(filter(files.exists, missing))
        self._take_from_cache(paths)
        self._score(paths, lambda done, total: progress.advance("scoring judged images", done, total))

    def _take_from_cache(self, paths: Sequence[str]) -> None:
        if pending := [path for path in paths if path not in self._done]:
            for image in self.cache.unchanged(pending).values():
                self._add(image)

    def _score(self, paths: Sequence[str], report: Callable[[int, int], None]) -> None:
        pending = [path for path in paths if path not in self._done]
        if not pending:
            return
        if not self.images:
            progress.advance("loading the model", 0, 0)
        for done, result in enumerate(scores.score(batch.shared_model(self.model), pending), 1):
            if isinstance(result, Problem):
                self._fail(result)
            else:
                self.cache.add(*result)
                self._add(result[0])
            report(done, len(pending))

    def _report(self, *_: int) -> None:
        listed = len(self.sources.images)
        if self._unscored:
            progress.advance("scoring", listed - len(self._unscored), listed)
        else:
            progress.advance("reading training images", len(self.training), len(self.training_names))

    def _add(self, image: ScoredImage) -> None:
        self._finish(image.path)
        if image.path in self.training_names:
            self.training.setdefault(image.key, image)
        elif verdict := self._judged.get(image.path):
            self.images[image.key] = dataclasses.replace(image, path=verdict.path, stamp=verdict.details.stamp)
            self._restored.add(image.key)
        elif image.key in self.images and image.key not in self._restored:
            self.copies[image.key].append(image.path)
        else:
            self.images[image.key] = image
            self._restored.discard(image.key)

    def _fail(self, problem: Problem) -> None:
        self._finish(problem.path)
        is_kept = not files.exists(problem.path) and any(one.path == problem.path for one in self._judged.values())
        if not is_kept and problem.path not in self.sources.rejected and problem not in self.problems:
            self.problems.append(problem)

    def _finish(self, path: str) -> None:
        self._done.add(path)
        self._unscored.discard(path)

    def _open_slides(self, folders: Sequence[str]) -> None:
        """The most suspicious first, so that the queue begins as it will stay."""
        results = {}
        for folder in (folder for folder in folders if folder not in self._done):
            progress.advance("opening slides", 0, len(folders))
            with self._failing_alone(folder):
                results[folder] = slides.result_in(folder)
        for number, folder in enumerate(sorted(results, key=lambda folder: slides.rank(results[folder]))):
            progress.advance("opening slides", number, len(results))
            with self._failing_alone(folder):
                slide = OutlinedSlide(folder, results[folder])
                if not self.slides:  # now, while the browser starts and no other slide is being opened
                    slide_pictures.overview(slide)
                self.slides.setdefault(slide.key, slide)
                self._done.add(folder)

    @contextlib.contextmanager
    def _failing_alone(self, folder: str) -> Iterator[None]:
        try:
            yield
        except (OffnormError, OSError) as error:
            self._fail(Problem(folder, str(error)))

    def _results_folder(self, slide: str) -> str:
        """Another model or another file gives another folder, so results that are there can be shown at once."""
        origin = digests.key_of(repr((slide, storage.stamps(slide), offnorm.__version__)))
        return files.join(self._folder, f"slides-{self.card.id}", origin)

    def _open_outlined(self) -> None:
        """The results that were named, and those of the slides that this review has outlined before."""
        own = {path: slide_results(self._results_folder(path)) for path in self.sources.slides}
        self._open_slides([*self.sources.outlined, *itertools.chain(*own.values())])
        self._done.update(path for path, folders in own.items() if folders)

    def _outline(self, slide: str) -> None:
        from offnorm.slides.outlining import job

        progress.advance(f"outlining {posixpath.basename(slide)}", 0, 0)
        out = self._results_folder(slide)
        _, failures = job.run(job.SlideRequest(self.model, out, SlideSettings()), [slide])
        for failure in failures:
            self._fail(Problem(slide, failure.removeprefix(f"Cannot use {slide}: ").removesuffix(".")))
        self._open_slides(slide_results(out))
        self._done.add(slide)
