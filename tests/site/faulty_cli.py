"""The command line with faults. Each forked child gets one, so TFX is imported only once.

Every child prints a line, `FAULT EXIT_STATUS SERVED_MODEL_ID`, after whatever the command printed.
"""

import importlib
import os
import resource
import signal
import sys

from tfx.orchestration.portable import launcher

import offnorm.pipeline.local  # noqa: F401
from offnorm.pipeline import cli
from offnorm.runtime.model import card


def kill_while_writing(component):
    """Lets the component write, cuts its files short as a kill in mid-write would, and dies."""
    original = launcher.Launcher._run_executor

    def run(self, info):
        result = original(self, info)
        if self._pipeline_node.node_info.id == component:
            for (artifact,) in info.output_dict.values():
                for top, _, names in os.walk(artifact.uri):
                    for name in names:
                        os.truncate(os.path.join(top, name), os.path.getsize(os.path.join(top, name)) // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    launcher.Launcher._run_executor = run


def fail_in(module, function, fault):
    owner = importlib.import_module(module)
    original = getattr(owner, function)
    setattr(owner, function, lambda *args: (fault(), original(*args))[1])


def fill_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, resource.RLIM_INFINITY))


def arm(fault):
    if fault == "full":
        fail_in("offnorm.export.saved_model.building", "export", fill_disk)
    elif fault == "ctrl-c":
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
        fail_in("offnorm.calibration.calibrating", "fit_thresholds", lambda: os.kill(os.getpid(), signal.SIGINT))
    elif fault == "Pusher":  # after its copy, and before that is given a version's name
        fail_in(
            "offnorm.base.files",
            "copy",
            lambda: os.path.exists("serving/.partial/variables") and os.kill(os.getpid(), signal.SIGKILL),
        )
    elif fault in ("SIGKILL", "SIGTERM"):
        os.environ.update(SIGNAL=fault, AT_STEP="5" if fault == "SIGKILL" else "8")
    else:
        kill_while_writing(fault)


if __name__ == "__main__":
    faults, arguments = sys.argv[1].split(","), sys.argv[2:]
    for fault in faults:
        if (child := os.fork()) == 0:
            name, _, seed = fault.partition(":")
            arm(name)
            os._exit(cli.main([*arguments, "--set", f"seed={seed or 0}"]))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        run = arguments[arguments.index("--out") + 1]
        print("FAULT", fault, status, card.served_id(f"{run}/serving"), flush=True)
