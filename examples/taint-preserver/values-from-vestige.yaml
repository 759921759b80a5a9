# Go on with the records that vestige left in the namespace `default`.
taint-preserver:
  config:
    configmapNamespace: default
