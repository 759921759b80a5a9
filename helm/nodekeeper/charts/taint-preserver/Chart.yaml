apiVersion: v2
name: taint-preserver
description: Gives a re-created node its custom taints back
version: 0.0.0  # Never published alone. The umbrella has the version.
