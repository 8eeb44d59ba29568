"""The command of every task in a compiled pipeline: TFX's own, with the S3 file system registered first.

TFX looks for the task's output file before it imports the executor, so importing the executor is too late.
"""

import runpy

from offnorm.components import s3_files  # noqa: F401

if __name__ == "__main__":
    runpy.run_module("tfx.orchestration.kubeflow.v2.container.kubeflow_v2_run_executor", run_name="__main__")
