# The image for rayjob.yaml. In the project's folder: docker build -f deploy/Dockerfile -t IMAGE .
FROM python:3.11-slim

# KubeRay's health checks call wget. CUDA comes with PyTorch's wheels.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/wordlearn
COPY constraints.txt pyproject.toml LICENSE README.md ./
COPY analysis analysis
COPY replicate replicate
COPY search_spaces search_spaces
COPY trainables trainables
RUN pip install --no-cache-dir --constraint constraints.txt '.[cluster]'

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0
# Where GKE mounts the driver's libraries and nvidia-smi.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
