# Needs prometheus-adapter with the rule in ../prometheus-adapter-values.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: wayra
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: wayra }
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: { name: wayra_queue_seconds }
        # A corpus job keeps each replica's queue at about a quarter of a second, however many
        # replicas there are. So one job adds no replica, and three or more add them up to the most.
        target: { type: AverageValue, averageValue: 500m }
  behavior:
    scaleDown: { stabilizationWindowSeconds: 600 }
