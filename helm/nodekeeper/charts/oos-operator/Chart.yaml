apiVersion: v2
name: oos-operator
description: Marks dead nodes out of service, so that stateful pods fail over
version: 0.1.0
appVersion: 0.1.0
