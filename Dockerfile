# `make docker` builds hdcn-caffe in the variant that suits the machine's GPU; docs/engines.md has the rest.
#   caffe  NVIDIA's prebuilt CUDA Caffe, for GPUs up to Turing
#   torch  the torch engine on a modern base, for Ampere and newer
#   cpu    conda-forge's CPU Caffe
ARG VARIANT=caffe
ARG CAFFE_BASE=nvcr.io/nvidia/caffe:20.03-py3
ARG MODERN_BASE=docker.io/library/python:3.14-trixie

# The Caffe base has only Python 3.6, and its package archive may be gone. So every variant gets Python and
# make from conda-forge, whose builds run on any glibc from 2.17.
FROM ${MODERN_BASE} AS toolchain
COPY .python-version tools/fetch_python.py /
RUN python3 -m venv /installer \
    && /installer/bin/pip install --no-cache-dir py-rattler==0.30.2 \
    && CONDA_OVERRIDE_GLIBC=2.17 /installer/bin/python /fetch_python.py /opt/python "$(cat /.python-version)" pip make

FROM ${CAFFE_BASE} AS caffe
ARG CAFFE_PYTHON=/usr/bin/python3
ENV HDCN_CAFFE=${CAFFE_PYTHON} ENGINE=caffe HDCN_NEEDS_GPU=1

FROM ${MODERN_BASE} AS torch
ARG TORCH=torch==2.16.0
ENV EXTRA_PACKAGE=${TORCH} ENGINE=torch PRECISION=auto HDCN_NEEDS_GPU=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM ${MODERN_BASE} AS cpu
ENV HDCN_CAFFE=/opt/caffe-python

# hadolint ignore=DL3006
FROM ${VARIANT}
ARG PIP_EXTRA_INDEX_URL
COPY --from=toolchain /opt/python /opt/python
COPY tools/docker/requirements.txt /opt/hdcn/
RUN /opt/python/bin/python -m pip install --no-cache-dir --only-binary :all: \
    --requirement /opt/hdcn/requirements.txt ${EXTRA_PACKAGE:+"$EXTRA_PACKAGE"}
COPY LICENSE* Makefile README.md pyproject.toml /opt/hdcn/
COPY matlab_compat /opt/hdcn/matlab_compat
COPY runs /opt/hdcn/runs
COPY tools /opt/hdcn/tools
ENV PATH=/opt/python/bin:${PATH}
RUN python -m pip install --no-cache-dir --no-deps /opt/hdcn \
    && python /opt/hdcn/tools/docker/finish.py \
    && install -d -m 1777 /work

ENV HDCN_WORK=/work HDCN_CACHE=/work/cache
VOLUME /work
WORKDIR /work
ENTRYPOINT ["/opt/python/bin/python", "/opt/hdcn/tools/docker/entry.py"]
CMD ["all"]
