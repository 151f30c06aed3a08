# Neuware for the MLU370, from PaddlePaddle's development image. It holds no framework.
ARG BASE=registry.baidubce.com/device/paddle-mlu:ctr2.15.0-ubuntu20-x86_64-gcc84-py310
FROM ${BASE}

ENV NEUWARE_HOME=/usr/local/neuware
ENV PATH=${NEUWARE_HOME}/bin:${PATH} \
    LD_LIBRARY_PATH=${NEUWARE_HOME}/lib64${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}
RUN python3 -m pip install --no-cache-dir pytest pytest-forked pytest-xdist
