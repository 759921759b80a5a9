apiVersion: v2
name: node-refresh
description: Drains and renews nodes on a schedule
version: 0.0.0  # Never published alone. The umbrella has the version.
