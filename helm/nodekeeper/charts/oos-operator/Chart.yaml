apiVersion: v2
name: oos-operator
description: Marks dead nodes out of service, so that stateful pods fail over
version: 0.0.0  # Never published alone. The umbrella has the version.
