apiVersion: v2
name: node-refresh
description: Drains and renews nodes on a schedule
version: 0.1.0
appVersion: 0.1.0
