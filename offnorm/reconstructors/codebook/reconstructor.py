"""The default reconstructor: it samples, screens, fits and asks each kind of error in turn."""

import numpy as np
import tensorflow as tf

from offnorm.backbones.features import Features, patch_of
from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.data import grouping
from offnorm.engine import Stage, Turn
from offnorm.reconstructors.base import Context, Reconstruction, Reconstructor
from offnorm.reconstructors.codebook import screening
from offnorm.reconstructors.codebook.kind import Material
from offnorm.reconstructors.codebook.kinds import KINDS
from offnorm.reconstructors.codebook.overview import Overview
from offnorm.reconstructors.codebook.plan import Plan
from offnorm.reconstructors.codebook.sampling import COPIED_IMAGES, Sample, Sampler, looks_of
from offnorm.reconstructors.training_data import TrainingData

BATCH = 16


class Codebook(Reconstructor):
    """Each map of a kind is an error channel, and each of its numbers an error of the whole tile."""

    flexible = True
    needs_colour = True
    distance = "sum"
    one_pass = True
    training_format = 3

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._context, settings = context, context.settings
        self.folds = settings.codebook.folds if settings.codebook.folds > 1 else 0
        wanted = [kind for kind in KINDS if kind.is_wanted(settings)]
        self.features = Features(settings.backbone, [view for kind in wanted for view in kind.views(settings)])
        widths = iter(self.features.widths)
        self.kinds = [kind(context, [next(widths) for _ in kind.views(settings)]) for kind in wanted]
        self.diffuse_parts = tuple(kind.kind for kind in self.kinds for _ in range(kind.number_count))

        def sampler(images: int, plan: Plan, changed: bool = False) -> Sampler:
            return Sampler(context, plan, self.features, self.kinds, Sample(images, plan, self.kinds), changed)

        plan = Plan.of(context)
        self._samplers = {"features": sampler(context.images, plan)}
        if context.frame.tolerance.needs_copies:
            self._samplers["copies"] = sampler(min(context.images, COPIED_IMAGES), plan.upright(), changed=True)
        self.samples = tf.Module()
        self.samples.features = self._samplers["features"].sample
        self.samples.copies = self._samplers["copies"].sample if "copies" in self._samplers else None

    @classmethod
    def stride_for(cls, settings: ReconstructorSettings) -> int:
        return patch_of(settings.backbone)

    def learned(self) -> tf.Module:
        return self.samples

    def adaptable(self) -> dict[str, tf.Variable]:
        books = {name: book for kind in self.kinds for name, book in kind.books.items()}
        return {f"{name}.{key}": value for name, book in books.items() for key, value in book.adaptable().items()}

    def stages(self, data: TrainingData) -> list[Stage]:
        def stage(name: str, sampler: Sampler) -> Stage:
            size, turns = sampler.sample.images, [Turn((), sampler.gather)]
            return Stage(name, data.records.take(size).enumerate, size, min(BATCH, size), turns, shuffle=False)

        self._data = data
        return [stage(name, sampler) for name, sampler in self._samplers.items()]

    def finish(self) -> list[int]:
        """Find the groups, screen the sample, and fit each kind on what is left."""
        context, sample, copies = self._context, self.samples.features, self.samples.copies
        random = np.random.default_rng(context.seed)
        self.grouping = grouping.settle(Overview(context, self.features).of(self._data, sample, copies))
        if len(set(self.grouping.groups)) < 2:
            self.folds = 0
        blocks, fold_of = np.array(self.grouping.twins), np.array(self.grouping.divisions) % max(1, self.folds)
        screened = screening.screen(
            lambda: sum(kind.oddness(sample.tables_of(kind), blocks, random) for kind in self.kinds),
            blocks,
            context.settings.codebook,
            context.confirmed,
        )
        trusted = ~np.isin(np.arange(len(blocks)), screened.suspects)
        for kind in self.kinds:
            tables, of_copies = sample.tables_of(kind), copies.tables_of(kind) if copies else None
            kind.fit(Material(tables, of_copies, trusted, screened.doubtful, fold_of, self.folds), random)
        return screened.suspects.tolist()

    def reconstruct(self, tiles: tf.Tensor) -> Reconstruction:
        return self.reconstruct_held_out(tiles, None)

    def reconstruct_held_out(self, tiles: tf.Tensor, fold: tf.Tensor | None) -> Reconstruction:
        looks = looks_of(tiles, self.features(tiles), self.kinds, self._context)
        described = [kind.describe(look) for kind, look in zip(self.kinds, looks, strict=True)]
        features = {name: value for own in described for name, value in own.items()}
        errors = [kind.errors(features, fold) for kind in self.kinds]
        cells = tf.shape(tiles)[1:3] // self._context.frame.stride
        channels = [tf.image.resize(one[..., None], cells) for own in errors for one in own.maps]
        numbers = [one for own in errors for one in own.numbers]
        return Reconstruction(tf.concat(channels, -1), tf.stack(numbers, 1) if numbers else None, features=features)
