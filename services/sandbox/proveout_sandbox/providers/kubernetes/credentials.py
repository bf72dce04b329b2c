"""Finds the cluster and logs in, as kubectl does. All of this blocks."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException

from proveout_common.text.i18n import N_
from proveout_sandbox.providers.kubernetes.settings import ClusterSettings, unavailable


@dataclass(frozen=True)
class Credentials:
    configuration: Any
    namespace: str
    # How kubectl is told of the same cluster.
    kubectl: tuple[str, ...]

    def authorization(self) -> str | None:
        """Renews a token that is due, which may run the kubeconfig's plug-in."""
        bearer = self.configuration.auth_settings().get("BearerToken")
        return bearer["value"] if bearer else None


def find_credentials(environ: Mapping[str, str], settings: ClusterSettings) -> Credentials:
    files = environ.get("KUBECONFIG", "")
    try:
        if not files and environ.get("KUBERNETES_SERVICE_HOST"):
            return _of_service_account(environ, settings)
        return _of_kubeconfig(files or os.path.join(environ.get("HOME", "~"), ".kube", "config"), settings)
    except Exception as error:
        # A parser's message quotes the file, which holds keys.
        reason = str(error) if isinstance(error, ConfigException | OSError) else type(error).__name__
        message = N_("No Kubernetes cluster is configured ({reason}). Set KUBECONFIG to its kubeconfig.")
        raise unavailable(message.format(reason=reason)) from None


def _of_service_account(environ: Mapping[str, str], settings: ClusterSettings) -> Credentials:
    configuration, token = Configuration(), incluster_config.SERVICE_TOKEN_FILENAME
    loader: Any = incluster_config.InClusterConfigLoader
    loader(token, incluster_config.SERVICE_CERT_FILENAME, environ=environ).load_and_set(configuration)
    namespace = settings.namespace or Path(token).with_name("namespace").read_text().strip()
    return Credentials(configuration, namespace, ("kubectl", f"--namespace={namespace}"))


def _of_kubeconfig(files: str, settings: ClusterSettings) -> Credentials:
    configuration = Configuration()
    sdk: Any = kube_config
    merged = sdk.KubeConfigMerger(files).config
    if merged is None:
        raise FileNotFoundError(f"{files}: no such file")
    loader = sdk.KubeConfigLoader(merged, settings.context or None, config_base_path=None)
    loader.load_and_set(configuration)
    context = loader.current_context
    namespace = settings.namespace or context["context"].get("namespace") or "default"
    kubectl = (f"KUBECONFIG={files}", "kubectl", f"--context={context['name']}", f"--namespace={namespace}")
    return Credentials(configuration, namespace, kubectl)
