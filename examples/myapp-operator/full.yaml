apiVersion: example.com/v1
kind: MyApp
metadata:
  name: shop
spec:
  replicas: 3
  image: registry.example.com:5000/acme/shop:2.4.1
  port: 8080
  healthPath: /healthz
  envVars:
    LOG_LEVEL: info
    CURRENCY: EUR
  resources:
    cpu: 250m
    memory: 256Mi
    memoryLimit: 512Mi
  scheduling:
    nodeSelector:
      kubernetes.io/os: linux
