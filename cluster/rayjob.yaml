# Needs KubeRay 1.6 or later, the claim in results-volume.yaml and the image from Dockerfile.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fleetmark
spec:
  # Give each run its own folder: --resume continues the run that it finds there.
  entrypoint: fleetmark run standard --output /results/run-1 --resume --expect-gpus 3 --expect-timeout 1200
  backoffLimit: 1
  activeDeadlineSeconds: 14400 # a pod that never schedules must not keep the other GPUs for ever
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        spec:
          securityContext: {fsGroup: 1000} # lets the image's user write to the volume
          containers:
            - name: head
              image: &image registry.example.com/fleetmark:1
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
          volumes:
            - name: results
              persistentVolumeClaim: {claimName: fleetmark-results}
    # Fixed sizes: --expect-gpus names no card, so an autoscaler could meet it with T4s alone.
    workerGroupSpecs:
      - groupName: t4
        replicas: 1
        rayStartParams: {}
        template:
          spec:
            nodeSelector: {cloud.google.com/gke-accelerator: nvidia-tesla-t4}
            tolerations: &tolerations
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers: &worker
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
      - groupName: v100
        replicas: 1
        rayStartParams: {}
        template:
          spec:
            nodeSelector: {cloud.google.com/gke-accelerator: nvidia-tesla-v100}
            tolerations: *tolerations
            containers: *worker
      - groupName: a100
        replicas: 1
        rayStartParams: {}
        template:
          spec:
            nodeSelector: {cloud.google.com/gke-accelerator: nvidia-tesla-a100}
            tolerations: *tolerations
            containers: *worker
