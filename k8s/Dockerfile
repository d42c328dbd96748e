# From the checkout: docker build -f k8s/Dockerfile --build-arg EXTRA=gpu -t vlmserve:0.1.0-gpu .
FROM python:3.11.13-slim-bookworm
ARG EXTRA=gpu

# On a GPU, Triton compiles its launchers with gcc. The fonts draw PDFs that embed none.
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
    gcc libc6-dev libnuma1 fonts-noto-cjk fonts-noto-core \
 && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN cd /src && python -m venv /opt/vlmserve && /opt/vlmserve/bin/pip install --no-cache-dir uv==0.14.0 \
 && /opt/vlmserve/bin/uv pip install --no-cache --compile-bytecode --python /opt/vlmserve/bin/python ".[$EXTRA]"

# The empty file stops Ray from asking cloud metadata addresses where it is running.
RUN useradd --create-home --uid 1000 vlmserve \
 && echo '{}' > /home/vlmserve/ray_bootstrap_config.yaml
ENV PATH=/opt/vlmserve/bin:$PATH HF_HOME=/models RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
# Compiled kernels stay on the models' volume too, so that only the first pod waits for them.
ENV VLLM_CACHE_ROOT=/models/compiled TRITON_HOME=/models/compiled
# These make Serve's proxy cheaper. The stages set them for themselves.
ENV RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP=0 RAY_SERVE_METRICS_EXPORT_INTERVAL_MS=1000
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/vlmserve
