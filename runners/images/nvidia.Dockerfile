# CUDA and PyTorch. The devel base has nvcc, which suites that compile their own operators need.
ARG BASE=pytorch/pytorch:2.8.0-cuda12.8-cudnn9-devel
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m pip install --no-cache-dir ninja pytest pytest-forked pytest-xdist
