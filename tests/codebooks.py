"""A codebook's kinds of error on made-up features, without a backbone."""

import numpy as np

from offnorm.config.reconstructors import CodebookSettings, ReconstructorSettings
from offnorm.reconstructors import Context
from offnorm.reconstructors.codebook import screening
from offnorm.reconstructors.codebook.local import LocalError
from offnorm.runtime.model.frame import Frame

FRAME = Frame(tile=28, stride=14, flexible=True, area=28**2, typical=(28, 28))


def kind_for(kind, sample, **settings):
    context = Context(ReconstructorSettings(codebook=CodebookSettings(**settings)), FRAME)
    return kind(context, [sample.shape[-1]])


def screened(sample, random, confirmed=(), **settings):
    """By the local error. `sample` is [images, patches, width]."""
    local, blocks = kind_for(LocalError, sample, size=16, **settings), np.arange(len(sample))

    def oddness():
        return local.oddness([sample[:, None]], blocks, random)

    return screening.screen(oddness, blocks, CodebookSettings(**settings), confirmed)
