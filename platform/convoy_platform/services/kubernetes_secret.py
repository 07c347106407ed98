"""Makes the Helm chart's Secret, unless it exists. It is in no manifest, so no upgrade changes it.

python -m convoy_platform.services.kubernetes_secret NAME ACCOUNT_FOLDER
"""

import os
import secrets
import ssl
import sys
from pathlib import Path

import httpx

KEYS = ("auth_token", "secret_key", "mlflow_token", "database_password")


def make_secret(name: str, account: Path) -> str:
    """`account` is where the pod's service account is mounted."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    path = f"/api/v1/namespaces/{(account / 'namespace').read_text()}/secrets"
    answer = httpx.post(
        httpx.URL(scheme="https", host=host, port=port, path=path),
        json={"metadata": {"name": name}, "stringData": {key: secrets.token_hex(32) for key in KEYS}},
        headers={"Authorization": f"Bearer {(account / 'token').read_text()}"},
        verify=ssl.create_default_context(cafile=account / "ca.crt"),
        trust_env=False,
    )
    if answer.status_code == httpx.codes.CONFLICT:
        return f"The Secret {name} exists, and is left as it is."
    answer.raise_for_status()
    return f"Made the Secret {name}."


if __name__ == "__main__":
    print(make_secret(sys.argv[1], Path(sys.argv[2])))
