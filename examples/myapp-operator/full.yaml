# The Secrets, the ConfigMaps and the account are yours to create.
apiVersion: example.com/v1
kind: MyApp
metadata:
  name: shop
spec:
  replicas: 3
  image: registry.example.com:5000/acme/shop:2.4.1
  imagePullSecrets: [registry]
  command: [shop]
  args: [serve, --port, "8080"]
  port: 8080
  healthPath: /healthz
  envVars:
    DB_HOST: db
    DATABASE_URL: postgres://$(DB_HOST)/shop
  envFrom: [{secret: db}, {configMap: settings}]
  files: [{path: /etc/shop, configMap: shop}]
  scratch: [/tmp]
  serviceAccountName: shop
  security: {restricted: true, runAsUser: 10001}
  resources:
    cpu: 0.5
    cpuLimit: 1
    memory: 256Mi
    memoryLimit: 512Mi
  scheduling:
    nodeSelector:
      kubernetes.io/os: linux
    tolerations:
      - {key: dedicated, value: web, effect: NoSchedule}
  ingress: {host: shop.example.com, className: nginx, tlsSecret: shop-tls}
  drainSafe: true
