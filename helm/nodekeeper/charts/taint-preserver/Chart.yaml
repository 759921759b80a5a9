apiVersion: v2
name: taint-preserver
description: Gives a re-created node its custom taints back
version: 0.1.0
appVersion: 0.1.0
