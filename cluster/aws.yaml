# A cluster on EC2 whose workers scale from zero, for `ray up`. Set REGISTRY, and the region in both places;
# docs/cluster.md has the steps. Ray's own security group admits only SSH from outside.
cluster_name: ldlage
auth_mode: token  # `ray up` copies this machine's token to the nodes, and makes one if there is none
max_workers: 12
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
initialization_commands:  # on each node, before it pulls the image
  - aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin REGISTRY
docker:
  image: REGISTRY/ldlage:0.1.0
  container_name: ldlage
  run_options:
    - --user=root  # the launcher mounts the token under /root
    - --ulimit=nofile=65536:65536
    - --env=NVIDIA_VISIBLE_DEVICES=all
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs only drivers
    node_config:
      InstanceType: m7i.xlarge
      # EC2 looks up the region's newest Deep Learning Base AMI, which has Docker and NVIDIA's driver and toolkit.
      ImageId: &ami resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: &profile {Name: ldlage}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}}
      MetadataOptions: &metadata {HttpTokens: required}  # one hop is enough: the container is on the host's network
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      InstanceType: c7i.4xlarge
      ImageId: *ami
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      MetadataOptions: *metadata
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *ami
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      MetadataOptions: *metadata
# The image has everything. Left out, these two would run Ray's own, which call pip.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
