apiVersion: example.com/v1
kind: MyApp
metadata:
  name: hello
spec:
  replicas: 2
  image: nginx:1.27
