apiVersion: v2
name: massloop
description: Multi-Agent Self-Supervision as a service that can be replayed and audited
type: application
version: 0.2.0-dev0
appVersion: 0.2.0.dev0
# For the `sleep` action of preStop hooks.
kubeVersion: ">=1.30.0-0"
