"""Logging in to a cluster as kubectl does, also where the official client differs from it."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import urllib3
import yaml
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException

from accelci.errors import MachineError

_OWN_NAMESPACE = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")


@dataclass(frozen=True, kw_only=True)
class Login:
    """A client with its credentials, and the namespace that goes with them."""

    client: ApiClient
    namespace: str
    files: str  # as KUBECONFIG would name them from any folder
    context: str | None  # None for a pod's service account


def log_in(files: str | None = None, context: str | None = None) -> Login:
    """By default with the user's kubeconfig, and its current context."""
    named = files or os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [os.path.abspath(os.path.expanduser(path)) for path in named.split(os.pathsep) if path]
    files, configuration = os.pathsep.join(paths), Configuration(retries=0)
    configuration.connection_pool_maxsize = 64
    try:
        if any(map(os.path.exists, paths)):
            contexts, current = kube_config.list_kube_config_contexts(files)
            context = context or current["name"]
            kube_config.load_kube_config(files, context, configuration, persist_config=False)
            chosen = next(each for each in contexts if each["name"] == context)
            namespace = str(chosen["context"].get("namespace") or "default")
        elif "KUBERNETES_SERVICE_HOST" in os.environ:
            incluster_config.load_incluster_config(configuration)
            namespace = _OWN_NAMESPACE.read_text().strip()
        else:
            raise MachineError(f"there is no kubeconfig at {named}, and this is not a pod. Set KUBECONFIG.")
        return Login(client=_client_for(configuration), namespace=namespace, files=files, context=context)
    except (ConfigException, OSError, yaml.YAMLError, ValueError, TypeError, AttributeError, KeyError) as error:
        # A parser's message quotes the file, which holds credentials.
        why = error if isinstance(error, ConfigException | OSError) else "it is not a kubeconfig"
        raise MachineError(f"cannot log in to the cluster with {named} or a service account: {why}") from None


def _client_for(configuration: Configuration) -> ApiClient:
    proxy = urlsplit(configuration.proxy or "")
    if proxy.username and proxy.scheme in ("http", "https"):  # the client leaves these out
        password = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=password, proxy_basic_auth_encoding="utf-8")
    client = ApiClient(configuration)
    if configuration.verify_ssl:
        # From Python 3.13 on, the strict check refuses the authority of an EKS cluster that began as 1.16 or earlier.
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
        client.rest_client.pool_manager.connection_pool_kw.update(ssl_context=tls, cert_file=None, key_file=None)
    return client
