apiVersion: v2
name: library
description: Templates that the five subcharts share
type: library
version: 0.1.0
