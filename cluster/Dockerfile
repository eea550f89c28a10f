# One image for the head, the workers and the server. From the repository's root:
#   docker build --file cluster/Dockerfile --tag ldlage:0.1.0 .
# torch's wheel brings CUDA, so a node needs only NVIDIA's driver and container toolkit.
FROM python:3.12-slim

# g++ compiles the tuned step. KubeRay's probes call wget, and Ray's launcher rsync and ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY ldlage /src/ldlage
COPY configs /src/configs
COPY jobs /src/jobs
# boto3 is for Ray's autoscaler on AWS.
RUN pip install --no-cache-dir '/src[s3,gcs,pretrained]' 'ray==2.61.0' boto3 && rm -rf /src

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV OMP_WAIT_POLICY=PASSIVE THP_MEM_ALLOC_ENABLE=1
RUN useradd --create-home --uid 1000 ldlage
USER 1000
WORKDIR /home/ldlage
