"""The default reconstructor: it samples, screens, fits and asks each kind of error in turn."""

import dataclasses

import numpy as np
import tensorflow as tf

from offnorm.backbones.features import Features, patch_of
from offnorm.base import progress
from offnorm.base.machine import side_by_side
from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.data import grouping, splitting
from offnorm.engine import Stage, Turn
from offnorm.reconstructors import descriptors, known_errors
from offnorm.reconstructors.base import Context, Reconstruction, Reconstructor
from offnorm.reconstructors.codebook import coreset, screening
from offnorm.reconstructors.codebook.feature_files import FeatureFiles
from offnorm.reconstructors.codebook.kind import Described, ErrorKind, Look, Material
from offnorm.reconstructors.codebook.kinds import KINDS
from offnorm.reconstructors.codebook.overview import Overview
from offnorm.reconstructors.codebook.plan import Plan
from offnorm.reconstructors.codebook.sampling import Sample, Sampler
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
        # Traced once, since every pose of every stage needs it, and both stored functions.
        self._describe = tf.function(self._described, [tf.TensorSpec([None, None, None, 3])], autograph=False)

        def sampler(images: int, plan: Plan, changed: bool = False) -> Sampler:
            return Sampler(context, plan, self._describe, self.kinds, Sample(images, plan, self.kinds), changed)

        plan = Plan.of(context)
        self._samplers = {"features": sampler(context.images, plan)}
        if context.frame.tolerance.needs_copies:
            copies = min(context.images, settings.codebook.copies)
            self._samplers["copies"] = sampler(copies, plan.for_copies(context), changed=True)
        self.samples = tf.Module()
        self.samples.features = self._samplers["features"].sample
        self.samples.copies = self._samplers["copies"].sample if "copies" in self._samplers else None

    @classmethod
    def stride_for(cls, settings: ReconstructorSettings) -> int:
        return patch_of(settings.backbone)

    def learned(self) -> tf.Module:
        return self.samples

    def adaptable(self) -> dict[str, tf.Variable]:
        books = {name: book for kind in self._useful() for name, book in kind.books.items()}
        return {f"{name}.{key}": value for name, book in books.items() for key, value in book.adaptable().items()}

    def stages(self, data: TrainingData) -> list[Stage]:
        def stage(name: str, sampler: Sampler) -> Stage:
            size, turns = sampler.sample.images, [Turn((), sampler.gather)]
            return Stage(name, data.records.take(size).enumerate, size, min(BATCH, size), turns, shuffle=False)

        outputs, frame = self._describe.get_concrete_function().structured_outputs, self._context.frame
        shapes = {name: output.shape for name, output in outputs.items()}
        self._data, self._kept = data, FeatureFiles(data.new_folder(), shapes, frame.area // frame.stride**2)
        samplers = self._samplers | {"features": dataclasses.replace(self._samplers["features"], kept=self._kept)}
        return [stage(name, sampler) for name, sampler in samplers.items()]

    def finish(self) -> list[int]:
        """Find the groups, screen the sample, and fit each kind on what is left."""
        context, sample, copies = self._context, self.samples.features, self.samples.copies
        random = np.random.default_rng(context.seed)
        self.grouping = grouping.settle(Overview(context, self.features).of(self._data, sample, copies))
        if len(set(self.grouping.groups)) < 2:
            self.folds = 0
        blocks, fold_of = np.array(self.grouping.twins), np.array(self.grouping.divisions) % max(1, self.folds)
        tables = {kind: sample.tables_of(kind) for kind in self.kinds}
        with coreset.on_one_core():
            progress.advance("screening", 0, 1)
            screened = screening.screen(
                lambda: sum(kind.oddness(tables[kind], blocks, random) for kind in self.kinds),
                blocks,
                context.settings.codebook,
                context.confirmed,
            )
            trusted = ~np.isin(np.arange(len(blocks)), screened.suspects)
            for done, kind in enumerate(self.kinds):
                progress.advance("filling the books", done, len(self.kinds))
                of_copies = copies.tables_of(kind) if copies else None
                kind.fit(Material(tables[kind], of_copies, trusted, screened.doubtful, fold_of, self.folds), random)
        self.diffuse_parts = tuple(kind.kind for kind in self._useful() for _ in kind.terms)
        self.terms = tuple(term for kind in self._useful() for term in kind.terms)
        return screened.suspects.tolist()

    def cross_fitted_errors(self) -> dict[str, known_errors.Arrays]:
        if not self.folds or not self.grouping:
            return {}

        @tf.function(input_signature=[tf.TensorSpec([], tf.int64)] * 2, autograph=False)
        def errors(position: tf.Tensor, fold: tf.Tensor) -> descriptors.Named:
            return descriptors.of_one_tile(self._looked_up(*self._kept.read(position), fold).named())

        divisions = list(enumerate(self.grouping.divisions))
        wanted = [
            (at, number * self.folds + of[at] % self.folds) for at in self._kept.positions() for number, of in divisions
        ]
        found = {}
        for (position, fold), one in zip(wanted, side_by_side(lambda pair: errors(*pair), wanted), strict=True):
            key = known_errors.key_of(known_errors.name_of(splitting.RECONSTRUCTION, position), fold)
            found[key] = {name: value.numpy() for name, value in one.items()}
            progress.advance("cross-fitting", len(found), len(wanted))
        return found

    def reconstruct(self, tiles: tf.Tensor) -> Reconstruction:
        return self.reconstruct_held_out(tiles, None)

    def reconstruct_held_out(self, tiles: tf.Tensor, fold: tf.Tensor | None) -> Reconstruction:
        return self._looked_up(self._describe(tiles), tf.shape(tiles)[1:3] // self._context.frame.stride, fold)

    def _described(self, tiles: tf.Tensor) -> Described:
        views = iter(self.features(tiles))
        found: dict[str, tf.Tensor] = {}
        for kind in self.kinds:
            found |= kind.describe(Look(tiles, [next(views) for _ in kind.views(self._context.settings)]))
        return found

    def _useful(self) -> list[ErrorKind]:
        return [kind for kind in self.kinds if kind.is_useful]

    def _looked_up(self, features: Described, cells: tf.Tensor, fold: tf.Tensor | None) -> Reconstruction:
        def on_cells(maps: list[tf.Tensor]) -> tf.Tensor | None:
            return tf.concat([tf.image.resize(one[..., None], cells) for one in maps], -1) if maps else None

        errors = [kind.errors(features, fold) for kind in self._useful()]
        numbers = [one for own in errors for one in own.numbers]
        return Reconstruction(
            on_cells([one for own in errors for one in own.maps]),
            tf.stack(numbers, 1) if numbers else None,
            features={name: features[name] for kind in self._useful() for name in kind.books},
            term_maps=on_cells([one for own in errors for one in own.term_maps]),
        )
