# cert-manager issues the webhook certificate and injects its CA.
myapp-operator:
  webhook:
    certManager:
      enabled: true
