apiVersion: v2
name: convoy
description: Trains the 2012-14 ImageNet networks on Ray, with a dashboard, a supervisor, MLflow and PostgreSQL
type: application
version: 0.1.0-dev0
appVersion: 0.1.0.dev0
kubeVersion: ">=1.29.0-0"
annotations:
  rayVersion: 2.61.0
