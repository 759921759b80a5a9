apiVersion: v2
name: library
description: Templates that the five subcharts share
type: library
version: 0.0.0  # Never published alone. The umbrella has the version.
