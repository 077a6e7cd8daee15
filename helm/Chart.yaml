apiVersion: v2
name: ifnewer
description: Keeps a Redis view of Kafka topics, writing a key only if the change is newer
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
