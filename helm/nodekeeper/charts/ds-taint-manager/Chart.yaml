apiVersion: v2
name: ds-taint-manager
description: Holds a new node until its DaemonSets are ready
version: 0.0.0  # Never published alone. The umbrella has the version.
