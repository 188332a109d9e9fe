# NVIDIA's Triton image, plus Wayra. Plans are compiled at the first start, on the GPU that runs them.
ARG TRITON_TAG=26.09-py3
ARG BASE=nvcr.io/nvidia/tritonserver:${TRITON_TAG}
FROM ${BASE}

# A CUDA build, for the cuda engine. For plans alone, https://download.pytorch.org/whl/cpu is smaller.
ARG TORCH_INDEX=https://pypi.org/simple
ARG EXTRAS=stages

WORKDIR /opt/wayra
# An environment of its own: the Python backend finds it as the first python3 on PATH.
# The cuda engine compiles its kernels' launchers at its first start.
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-venv python3-dev gcc libc6-dev \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv venv
# The base image's PYTHONPATH would put its own packages before the pinned ones.
ENV PYTHONPATH=
ENV PATH=/opt/wayra/venv/bin:${PATH} PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/opt/wayra/constraints.txt

COPY constraints.txt deploy/install_tensorrt_bindings.py ./
RUN pip install --index-url "${TORCH_INDEX}" --no-deps torch && python install_tensorrt_bindings.py

COPY pyproject.toml hatch_build.py README.md LICENSE source/
COPY client source/client
COPY core source/core
COPY server source/server
RUN pip install "./source[${EXTRAS}]" && rm -r source && install -d -o 1000 -g 1000 /data

# The base image's triton-server user.
USER 1000:1000
ENV HOME=/data HF_HOME=/data/huggingface WAYRA_CACHE=/data/wayra WAYRA_HOST=0.0.0.0
WORKDIR /data
VOLUME /data
EXPOSE 8000 8001 8002
HEALTHCHECK --interval=30s --timeout=30s --start-period=30m \
    CMD ["wayra", "verify", "--quick"]
# NVIDIA's entry point sets up CUDA's compatibility libraries, and then becomes the command.
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "wayra", "serve"]
