# ray up cluster/aws.yaml. Set `image`, the region, and the instance profile, whose role must reach your bucket
# and, for the autoscaler on the head, start EC2 instances with that same profile.
# Ray's own security group admits only SSH from outside. `ray dashboard cluster/aws.yaml` tunnels to the dashboard.
cluster_name: ldlage
max_workers: 12
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: ldlage:0.1.0
  container_name: ldlage
  run_options: [--user, root, --ulimit, "nofile=65536:65536"]
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token  # `ray get-auth-token --generate` makes it
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs only drivers
    node_config:
      InstanceType: m7i.xlarge
      IamInstanceProfile: &profile {Name: ldlage}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
      MetadataOptions: &metadata {HttpTokens: required}
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      InstanceType: c7i.4xlarge
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      MetadataOptions: *metadata
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      MetadataOptions: *metadata
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
