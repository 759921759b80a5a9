# restricted-v2 assigns these three from the project's range, and refuses fixed ones.
global:
  podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}
