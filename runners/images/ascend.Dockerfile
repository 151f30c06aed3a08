# CANN and PyTorch for one kind of chip: 910b, a3 or 310p.
ARG CHIP=910b
ARG BASE=ascendai/cann:8.3.rc1-${CHIP}-ubuntu22.04-py3.11
FROM ${BASE}

# torch_npu must match CANN, and torch must match torch_npu.
ARG TORCH=2.7.1
ARG TORCH_NPU=2.7.1
# On x86-64, torch_npu needs torch's +cpu build: set this to PyTorch's index of CPU wheels.
ARG PIP_EXTRA_INDEX_URL
# torch_npu imports numpy and PyYAML, but does not ask for them.
RUN python3 -m pip install --no-cache-dir "torch==${TORCH}" "torch-npu==${TORCH_NPU}" numpy pyyaml \
    ninja pytest pytest-forked pytest-xdist
