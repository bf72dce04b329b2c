apiVersion: v2
name: proveout
description: Runs evals of AI agents as a Job, with a Pod for each sandbox.
type: application
version: 0.2.0
# For a Job's backoffLimitPerIndex.
kubeVersion: ">=1.29.0-0"
