# One sweep on a cluster of its own, which ends with it. Set REGISTRY and the two URLs.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ldlage-sweep
spec:
  entrypoint: ldlage tune s3://lab/ages/data s3://lab/ages/sweep train.device=gpu
  shutdownAfterJobFinishes: true
  backoffLimit: 1  # the same command resumes
  submitterPodTemplate:  # KubeRay's own takes the head's image, but not the secret that pulls it
    spec:
      restartPolicy: Never
      imagePullSecrets: [{name: ldlage-registry}]
      containers:
        - name: submitter
          image: REGISTRY/ldlage:0.1.0
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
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
