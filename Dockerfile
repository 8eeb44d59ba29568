# One image for Kubeflow's and Vertex's tasks and for Beam's workers.
#   docker build -t IMAGE .
#   --build-arg VARIANT=gpu                      adds CUDA; the image still runs on a machine without a GPU
#   --build-arg VARIANT=tpu                      TensorFlow's TPU build, on the TFX 1.16 line
#   --build-arg BACKBONE=facebook/dinov2-small   bakes the weights in, for clusters without internet
#   --build-arg EXTRA_PACKAGES='NAME ...'        adds packages, such as those of your plug-ins
ARG VARIANT=cpu

# Beam's versions must be those in requirements/.
FROM apache/beam_python3.13_sdk:2.78.0 AS beam-new
FROM apache/beam_python3.10_sdk:2.74.0 AS beam-old
# Beam starts Spark and a local Flink with Java. Spark 3 takes at most 17, which Debian 13 lacks.
FROM eclipse-temurin:17-jre AS java

FROM debian:trixie-slim AS cpu
COPY --from=beam-new /opt/apache/beam /opt/apache/beam

FROM cpu AS gpu
# The install script gathers CUDA in /opt/cuda. Vertex and GKE mount the driver in /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/opt/cuda/lib:/usr/local/nvidia/lib64 \
    PATH=/opt/cuda/nvcc/bin:$PATH \
    XLA_FLAGS=--xla_gpu_cuda_data_dir=/opt/cuda/nvcc \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM python:3.10-slim-bookworm AS tpu
COPY --from=beam-old /opt/apache/beam /opt/apache/beam
# Google's table of TPU software pairs libtpu 1.10.1 with the TensorFlow in requirements/tpu.txt.
ARG LIBTPU=https://storage.googleapis.com/cloud-tpu-tpuvm-artifacts/libtpu/1.10.1/libtpu.so
ADD $LIBTPU /lib/libtpu.so
ENV PJRT_DEVICE=TPU NEXT_PLUGGABLE_DEVICE_USE_C_API=true TF_PLUGGABLE_DEVICE_LIBRARY_PATH=/lib/libtpu.so

FROM ${VARIANT}
ARG VARIANT
ARG BACKBONE=""
ARG EXTRA_PACKAGES=""
COPY --from=java /opt/java/openjdk /opt/java/openjdk
ENV PATH=/opt/offnorm/bin:/opt/java/openjdk/bin:$PATH JAVA_HOME=/opt/java/openjdk \
    HF_HOME=/opt/huggingface RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
COPY . /src
RUN cd /src && sh scripts/install-image.sh "$BACKBONE" && rm -rf /src

# Beam starts its workers through the entry point. Pipeline tasks name their own command.
ENTRYPOINT ["/opt/apache/beam/boot"]
