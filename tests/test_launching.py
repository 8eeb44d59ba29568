import os
import types

import pytest
import tiny_component
from apache_beam.options.pipeline_options import StandardOptions
from tfx.orchestration import metadata, pipeline
from tfx.orchestration.portable import launcher

from offnorm import OffnormError
from offnorm.pipeline import launching
from tests import support


def launch(folder, text, runner):
    with support.messages() as said, launching.working_in(folder):
        store = metadata.sqlite_metadata_connection_config("metadata.sqlite")
        tiny = pipeline.Pipeline("tiny", "./tfx", store, [tiny_component.Note(text=text)], enable_cache=True)
        launching.run(tiny, runner, types.SimpleNamespace())
    return " ".join(said).split()[:2]


@pytest.mark.parametrize("runner", ["local", "beam"])
def test_components_are_reported_a_moved_run_stays_cached_and_nothing_stays_patched(runner, tmp_path):
    before = os.getcwd(), launcher.Launcher, StandardOptions.DEFAULT_RUNNER
    (tmp_path / "first").mkdir()
    assert launch(tmp_path / "first", "hello", runner) == ["Note", "done"]
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert launch(moved, "hello", runner) == ["Note", "cached"]
    with pytest.raises(OffnormError, match=r"^There is no text\.$"):
        launch(moved, "", runner)
    assert before == (os.getcwd(), launcher.Launcher, StandardOptions.DEFAULT_RUNNER)
