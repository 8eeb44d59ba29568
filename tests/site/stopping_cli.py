"""Runs commands that are stopped part of the way. Each runs in a forked child, so TensorFlow is imported only once.

Reads a line of JSON for each, [fault, after how many images, arguments], and answers with a line of JSON:
[exit status, images that reached the model, what was printed].
"""

import json
import os
import resource
import signal
import sys
import tempfile
import threading

import sklearn.metrics  # noqa: F401

import offnorm.evaluation.evaluating
import offnorm.slides.outlining.job
from offnorm.export.saved_model import model
from offnorm.pipeline import cli


def strike(fault):
    if fault == "full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, resource.RLIM_INFINITY))
    else:
        signal.pthread_kill(threading.main_thread().ident, getattr(signal, fault))


def arm(fault, after, counter):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    arrays, lock, seen = model._arrays, threading.Lock(), 0  # every batch's outputs pass through it

    def counted(outputs):
        nonlocal seen
        batch = outputs["score"]
        with lock:
            if fault and seen <= after < seen + len(batch):
                strike(fault)
            seen += len(batch)
            os.write(counter.fileno(), b"." * len(batch))
        return arrays(outputs)

    model._arrays = counted
    offnorm.slides.outlining.steps.RUN_TILES = 32


if __name__ == "__main__":
    for line in sys.stdin:
        fault, after, arguments = json.loads(line)
        with tempfile.TemporaryFile() as counter, tempfile.TemporaryFile() as printed:
            if (child := os.fork()) == 0:
                for descriptor in (1, 2):
                    os.dup2(printed.fileno(), descriptor)
                arm(fault, after, counter)
                os._exit(cli.main(arguments))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            printed.seek(0)
            print(json.dumps([status, os.fstat(counter.fileno()).st_size, printed.read().decode()]), flush=True)
