"""The settings that a compiled pipeline carries for each component. Their version is that of configs."""

from ..base import trees
from ..base.errors import OffnormError
from ..base.trees import Tree
from . import configs, configs_released, versions

VERSION_KEY = "settings_version"
# The components whose settings are one section of a config. The others hold theirs under the sections' names.
ONE_SECTION = {"CheckSettings": "checks", "ExportSettings": "export", "EvaluationSettings": "evaluation"}


def upgrade(carried: Tree, name: str) -> Tree:
    """The values for today's class of that `name`, whichever release wrote them."""
    steps = (_without_roi, lambda values: _written_out(values, name))
    return trees.without(versions.upgrade(carried, steps, "The compiled pipeline", VERSION_KEY), [VERSION_KEY])


def _without_roi(values: Tree) -> Tree:
    """Version 1 gave the region to ErrorDistributionTrainer alone, which is too late to hide what lies outside it."""
    if values.get("roi"):
        raise OffnormError("The compiled pipeline trains without its image.roi. Run `offnorm compile` again.")
    return trees.without(values, ["roi"])


def _written_out(values: Tree, name: str) -> Tree:
    """Release 0.1 lacks the keys that came later, and their defaults have changed since."""
    if name in ONE_SECTION:
        section = ONE_SECTION[name]
        return dict(_written_out({section: values}, "")[section])
    if name == "SlideSettings":
        return {"method": "flags"} | values
    sections = [*values, "tolerance"] if name == "TrainerSettings" else values
    defaults = {key: configs_released.DEFAULTS[key] for key in sections if key in configs_released.DEFAULTS}
    return configs.with_layout_settled(configs.in_todays_words(trees.merge([defaults, values])))
