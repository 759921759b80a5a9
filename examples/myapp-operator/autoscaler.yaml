# Aim an autoscaler at the MyApp. One aimed at its Deployment would be overruled.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: hello
spec:
  scaleTargetRef: {apiVersion: example.com/v1, kind: MyApp, name: hello}
  minReplicas: 4
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
