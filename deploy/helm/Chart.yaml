apiVersion: v2
name: quarot
description: Serves Llama-family models in 4 bits behind an OpenAI-style API
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
