# One image for the head, the workers and the server. From the repository's root:
#   docker build --platform linux/amd64 --file cluster/Dockerfile --tag REGISTRY/ldlage:0.1.0 .
# torch's wheel brings CUDA 13, so a GPU node needs only NVIDIA's container toolkit and driver 580 or later.
FROM python:3.14-slim

# g++ compiles the tuned step. KubeRay's probes call wget, and Ray's launcher rsync and ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# torch is several gigabytes. In a layer of its own, it is not pushed and pulled again when ldlage changes.
RUN pip install --no-cache-dir torch==2.16.0 torchvision==0.29.2

COPY pyproject.toml README.md /src/
COPY ldlage /src/ldlage
COPY configs /src/configs
COPY jobs /src/jobs
# boto3 is for Ray's autoscaler on AWS.
RUN pip install --no-cache-dir '/src[s3,gcs,pretrained]' ray==2.61.0 boto3 && rm -rf /src

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Without it, the dashboard's Train page stays empty.
ENV RAY_TRAIN_ENABLE_STATE_TRACKING=1
# GKE mounts the driver in that folder. NVIDIA_VISIBLE_DEVICES is not set here: every pod would see all its node's GPUs.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV OMP_WAIT_POLICY=PASSIVE THP_MEM_ALLOC_ENABLE=1
RUN useradd --create-home --uid 1000 ldlage
USER 1000
WORKDIR /home/ldlage
