apiVersion: v2
name: myapp-operator
description: Runs MyApp applications, behind admission webhooks
version: 0.0.0  # Never published alone. The umbrella has the version.
