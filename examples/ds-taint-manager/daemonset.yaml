# New nodes wait for this DaemonSet, because it tolerates the startup taint.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: log-agent
spec:
  selector:
    matchLabels: {app: log-agent}
  template:
    metadata:
      labels: {app: log-agent}
    spec:
      tolerations:
        - key: node.vanstee.github.io/daemonset-not-ready
          operator: Exists
      containers:
        - name: agent
          image: busybox:1.37
          command: [sh, -c, "sleep 5; touch /tmp/ready; exec sleep infinity"]
          # Without a probe, a pod is Ready as soon as its containers have started.
          readinessProbe:
            exec: {command: [test, -f, /tmp/ready]}
            periodSeconds: 2
