"""Running Beam pipelines, with the arguments that make its local runners behave."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from offnorm.base.errors import OffnormError
from offnorm.base.machine import cores

# DirectRunner would first try to download a binary.
IN_PROCESS_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"
# Below this many images, starting worker processes costs more than they save.
WORTH_PROCESSES = 4000
# Left alone, Beam gives one Dask worker 128 elements, each of which is here a whole unit of work.
DASK_PARTITIONS = 32
PORTABLE_RUNNERS = ("flink", "spark", "portable")
# By runner: the option that names a cluster's REST address, and the flag that sends a job there as one jar.
UBER_JAR = {
    "flink": ("--flink_master", "--flink_submit_uber_jar"),
    "spark": ("--spark_rest_url", "--spark_submit_uber_jar"),
}


def runner_of(beam_args: Sequence[str]) -> str:
    """The runner that the arguments name, as Beam can import it."""
    named = re.findall(r"--runner[= ](\S+)", " ".join(beam_args))
    runner = named[-1] if named else "direct"
    short = {"direct": IN_PROCESS_RUNNER, "dask": DASK_RUNNER}
    return short.get(runner.lower().removesuffix("runner"), runner)


def arguments(beam_args: Sequence[str], images: int = 0) -> list[str]:
    """`images` counts those that the pipeline decodes with no model in play."""
    if images >= WORTH_PROCESSES and cores() > 1 and not re.search("--runner|--direct_", " ".join(beam_args)):
        beam_args = [*beam_args, f"--direct_num_workers={min(cores(), images // 2000)}"]
    args = [*_with_worker_image(beam_args), *_uber_jar(beam_args), f"--runner={runner_of(beam_args)}"]
    joined = " ".join(args)
    if runner_of(args) == DASK_RUNNER and not re.search("--dask_(npartitions|partition_size)", joined):
        args.append(f"--dask_npartitions={DASK_PARTITIONS}")
    if re.search(r"--direct_num_workers[= ](?!1\b)", joined) and "--direct_running_mode" not in joined:
        # Decoding mostly frees the GIL, so two threads match two processes, which take ten seconds to start.
        threads = images and re.search(r"--direct_num_workers[= ]2\b", joined)
        args.append(f"--direct_running_mode={'multi_threading' if threads else 'multi_processing'}")
    return args


def _with_worker_image(beam_args: Sequence[str]) -> list[str]:
    """Flink and Spark ignore --sdk_container_image, and take their workers' image from --environment_config."""
    joined = " ".join(beam_args)
    images = re.findall(r"--sdk_container_image[= ](\S+)", joined)
    if images and _is_portable(beam_args) and not _names_environment(beam_args):
        return [f"--environment_config={images[-1]}", *beam_args]
    return list(beam_args)


def _uber_jar(beam_args: Sequence[str]) -> list[str]:
    """Otherwise Beam starts a job server in Java here, and leaves the job's files where no worker finds them."""
    address, flag = UBER_JAR.get(_short_runner(beam_args), (None, ""))
    joined = " ".join(beam_args)
    if not address or not re.search(rf"{address}[= ](?!\[)", joined):  # [local] and [auto] name no cluster
        return []
    # Spark's runner would take its master for a local one, and have the workers call back to this process.
    return [flag] if "--environment_type" in joined else [flag, "--environment_type=DOCKER"]


def _require_java(beam_args: Sequence[str]) -> None:
    runner = _short_runner(beam_args)
    has_own_launcher = "--job_server_java_launcher" in " ".join(beam_args)
    if runner in UBER_JAR and not (_uber_jar(beam_args) or has_own_launcher or shutil.which("java")):
        raise OffnormError(
            f"Beam needs Java to start {runner.title()}, and there is none on the path. "
            f"Install Java 17, or name a cluster with {UBER_JAR[runner][0]}=URL, which sends it an uber jar."
        )


def _short_runner(beam_args: Sequence[str]) -> str:
    return runner_of(beam_args).rpartition(".")[2].lower().removesuffix("runner")


def _is_portable(beam_args: Sequence[str]) -> bool:
    return _short_runner(beam_args) in PORTABLE_RUNNERS


def _names_environment(beam_args: Sequence[str]) -> bool:
    """Whether the user has said where a portable runner's workers run, other than in Beam's default image."""
    pattern = r"--environment_config|docker_container_image|--environment_type[= ](?!DOCKER)"
    return re.search(pattern, " ".join(beam_args)) is not None


def for_tfx(beam_args: Sequence[str]) -> list[str]:
    """Unless it sees a dependency flag, TFX builds a package of itself for the workers, which lacks offnorm."""
    flags = r"--(sdk_container_image|worker_harness_container_image|setup_file|requirements_file|extra_package)"
    if not beam_args or re.search(flags, " ".join(beam_args)):
        return _with_worker_image(beam_args)
    workers_have_offnorm = runner_of(beam_args) in (IN_PROCESS_RUNNER, DASK_RUNNER) or (
        _is_portable(beam_args) and _names_environment(beam_args)
    )
    if not workers_have_offnorm:
        raise OffnormError("pipeline.beam_args: remote workers need offnorm. Add --sdk_container_image=IMAGE.")
    return [*beam_args, "--sdk_container_image=unused"]


@contextlib.contextmanager
def pipeline(beam_args: Sequence[str], images: int = 0) -> Iterator[beam.Pipeline]:
    _require_java(beam_args)
    try:
        built = beam.Pipeline(options=PipelineOptions(arguments(beam_args, images)))
    except (ValueError, ImportError, SystemExit) as error:
        raise OffnormError(f"Beam refuses the arguments {' '.join(beam_args)}: {error}. Correct them.") from error
    with built as running:
        yield running


class Spread(beam.PTransform):
    """Hand elements out to all workers. Unlike Reshuffle, it needs only what every runner has."""

    def __init__(self, key: Any) -> None:
        super().__init__()
        self._key = key

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        key = self._key
        return (
            elements
            | "Key" >> beam.Map(lambda element: (key(element), element)).with_output_types(tuple[str, Any])
            | "Group" >> beam.GroupByKey()
            | "Unkey" >> beam.FlatMap(lambda group: group[1])
        )


def for_each(work: Callable[[Any], None], units: Sequence[Any], beam_args: Sequence[str], label: str) -> None:
    """Run `work` on every unit. It must write its own results, and bear being run twice."""
    if not units:
        return
    with pipeline(beam_args) as running:
        _ = (
            running
            | "List" >> beam.Create(list(enumerate(units)), reshuffle=False)
            | "Spread" >> Spread(lambda numbered: str(numbered[0]))
            | label >> beam.Map(lambda numbered: work(numbered[1]))
        )
