# From the root of the checkout:
#   docker build -f docker/Dockerfile --target cpu  -t gpuforest:cpu  .
#   docker build -f docker/Dockerfile --target cuda -t gpuforest:cuda .

FROM python:3.12.11-slim-bookworm@sha256:519591d6871b7bc437060736b9f7456b8731f1499a57e22e6c285135ae657bf7 AS base
ENV NUMBA_CACHE_DIR=/var/cache/gpuforest/numba \
    MPLCONFIGDIR=/tmp/matplotlib \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ROOT_USER_ACTION=ignore
# Numba reads a cache only if it may write there too, and `docker run --user` may name any user.
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir "/source[plot]" \
    && python /source/docker/compile_kernels.py \
    && chmod -R a+rwX /var/cache/gpuforest \
    && useradd --create-home --uid 1000 gpuforest \
    && install --directory --owner gpuforest /data
WORKDIR /data
ENTRYPOINT ["gpuforest"]
CMD ["--help"]

# The extra installs CUDA's libraries as wheels, and NVIDIA's container runtime mounts the driver.
FROM base AS cuda
ARG CUDA_EXTRA=cuda12
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUPY_CACHE_DIR=/var/cache/gpuforest/cupy
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir "/source[${CUDA_EXTRA}]"
USER 1000

FROM base AS cpu
USER 1000
