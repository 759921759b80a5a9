apiVersion: v2
name: myapp-operator
description: Runs MyApp applications, behind admission webhooks
version: 0.1.0
appVersion: 0.1.0
