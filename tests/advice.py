"""Listing data as a user does who reads the message and types what it prints."""

import re
import shlex

import pytest

from offnorm import OffnormError
from offnorm.base import trees
from offnorm.config import loading
from offnorm.config.data import DataSettings
from offnorm.data import listing


def settings(*assignments):
    return loading.validate(DataSettings, trees.merge(map(loading.parse_assignment, assignments)).get("data", {}))


def listed(data, *assignments):
    return listing.list_data(str(data), settings(*assignments))


def learned(data, *assignments):
    return sorted(entry.name for entry in listed(data, *assignments).training())


def refusal(data, *assignments):
    with pytest.raises(OffnormError) as stopped:
        found = listed(data, *assignments)
        raise OffnormError(found.objection) if found.objection else AssertionError(found.describe())
    return str(stopped.value)


def offered(message):
    """The assignments of each choice in a message, as a shell would pass them on."""
    return [shlex.split(typed)[1::2] for typed in re.findall(r"(--set .+?) if ", message)]
