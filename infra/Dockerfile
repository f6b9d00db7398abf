# Build from the top of the repository; compose.yaml does. The targets are cpu, cuda and label-studio.
# BASE_IMAGE must have useradd, and Python 3.14 with pip on PATH.
ARG BASE_IMAGE=python:3.14.11-slim-bookworm
FROM ${BASE_IMAGE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore \
    PYTHONUNBUFFERED=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 \
    INTERP_HOME=/var/lib/interp HF_HOME=/var/lib/interp/models
RUN useradd --uid 10001 --create-home interp && install -d -o interp -m 700 /var/lib/interp
COPY constraints.txt /src/

# torch's default build for Linux carries the CUDA libraries. With PyTorch's CPU index as
# CPU_TORCH_INDEX, the cpu image is some gigabytes smaller.
FROM base AS cpu-packages
ARG CPU_TORCH_INDEX=""
RUN pip install -c /src/constraints.txt ${CPU_TORCH_INDEX:+--index-url $CPU_TORCH_INDEX} torch torchvision
COPY . /src
RUN pip install -c /src/constraints.txt /src

FROM cpu-packages AS cpu
USER 10001
WORKDIR /home/interp
CMD ["interp", "--help"]

FROM base AS cuda
RUN pip install -c /src/constraints.txt torch torchvision
COPY . /src
RUN pip install -c /src/constraints.txt /src
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/interp
CMD ["interp", "doctor"]

# Label Studio's dependencies conflict with Prefect's, so it has an environment of its own.
FROM cpu-packages AS label-studio
# Bytecode is compiled here because the non-root user cannot write it.
RUN UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 python -m infra.label_studio_env /opt/label-studio
ENV INTERP_LABEL_STUDIO_BIN=/opt/label-studio/bin/label-studio
USER 10001
WORKDIR /home/interp
CMD ["python", "-m", "infra.services", "label-studio"]
