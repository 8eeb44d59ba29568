# One image for Kubeflow's and Vertex's tasks and for Beam's workers.
#   docker build -t IMAGE .
#   --build-arg BACKBONE=facebook/dinov2-small               bakes the weights in, for clusters without internet
#   --build-arg EXTRA_PACKAGES='tensorflow[and-cuda]'        adds CUDA, for GPUs
# Beam's version must be the one in requirements/tfx-1.21.txt.
FROM apache/beam_python3.13_sdk:2.78.0 AS beam

FROM debian:trixie-slim
ARG BACKBONE=""
ARG EXTRA_PACKAGES=""
ENV PATH=/opt/offnorm/bin:$PATH HF_HOME=/opt/huggingface RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
COPY . /src
RUN cd /src && sh scripts/install-image.sh "$BACKBONE" && rm -rf /src

# Beam starts its workers through the entry point. Pipeline tasks name their own command.
COPY --from=beam /opt/apache/beam /opt/apache/beam
ENTRYPOINT ["/opt/apache/beam/boot"]
