# From the repository's root: docker build -f deploy/Dockerfile --target TARGET .
#   light   the controller, the console and the services that hold no model
#   train   the trainer and its Jobs, on a GPU or a CPU; it also has the embedded engine
#   vllm    the model server
# The last two are apart because vLLM needs an older Transformers than training does.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
ARG VLLM_IMAGE=vllm/vllm-openai:v0.32.0

FROM ${PYTHON_IMAGE} AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY libs libs
COPY services services
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM ${PYTHON_IMAGE} AS base
# Bubblewrap serves where a runtime allows user namespaces. Elsewhere the sandbox is Landlock.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --home-dir /tmp massloop \
    && python -m venv /opt/massloop
# Not under /app, which is where a sandboxed command finds its workspace.
ENV PATH=/opt/massloop/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
COPY constraints.txt /opt/massloop/

FROM base AS train
# Triton compiles a small C module when it first meets a GPU.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists/*
# A layer of its own, since it is large and seldom changes.
RUN pip install --constraint /opt/massloop/constraints.txt torch
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /opt/massloop/constraints.txt "$(echo /wheel/*.whl)[gpu]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001
ENTRYPOINT ["massloop"]

FROM ${VLLM_IMAGE} AS vllm
COPY constraints.txt /opt/massloop/
# Apart from vLLM's own environment, where pip would undo the image's choice of NCCL.
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    python3 -m venv /opt/massloop \
    && /opt/massloop/bin/pip install --no-cache-dir --constraint /opt/massloop/constraints.txt \
        /wheel/*.whl huggingface_hub \
    && ln -s /opt/massloop/bin/massloop /usr/local/bin/ \
    && useradd --uid 10001 --no-create-home --home-dir /tmp massloop
USER 10001
ENTRYPOINT ["massloop"]

FROM base AS light
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /opt/massloop/constraints.txt /wheel/*.whl
USER 10001
ENTRYPOINT ["massloop"]
