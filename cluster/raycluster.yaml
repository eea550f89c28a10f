# A cluster that stays up for `ldlage submit`. Its workers scale from zero. Set REGISTRY.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ldlage
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP  # reach the dashboard with `kubectl port-forward`
    rayStartParams: {num-cpus: "0"}  # the head runs only drivers
    template:
      spec:
        imagePullSecrets: [{name: ldlage-registry}]
        containers:
          - name: head
            image: REGISTRY/ldlage:0.1.0
            envFrom:
              - secretRef: {name: ldlage-storage}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          imagePullSecrets: [{name: ldlage-registry}]
          containers:
            - name: worker
              image: REGISTRY/ldlage:0.1.0
              envFrom:
                - secretRef: {name: ldlage-storage}
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {cpu: "8", memory: 16Gi}
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          imagePullSecrets: [{name: ldlage-registry}]
          containers:
            - name: worker
              image: REGISTRY/ldlage:0.1.0
              envFrom:
                - secretRef: {name: ldlage-storage}
              resources:
                requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
