apiVersion: v2
name: ds-taint-manager
description: Holds a new node until its DaemonSets are ready
version: 0.1.0
appVersion: 0.1.0
