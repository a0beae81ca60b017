# Apart from rayjob.yaml, so that `kubectl delete -f` on the job leaves the results.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fleetmark-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
