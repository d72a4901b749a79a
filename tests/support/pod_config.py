"""A pod's variables and volumes, resolved as the kubelet would."""

import base64
import re
import secrets


class NotYetError(Exception):
    """A Secret or ConfigMap, or a key of one, that the pod needs does not exist."""


def expand(text, variables):
    """Kubernetes' `$(NAME)`, with `$$` for a dollar sign."""

    def replace(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", replace, text)


def variables_of(pod, container):
    variables = {}
    for source in container.get("envFrom", []):
        kind = "secret" if "secretRef" in source else "configMap"
        for key, value in _data(pod, kind, source[f"{kind}Ref"]).items():
            variables[source.get("prefix", "") + key] = value.decode()
    for entry in container.get("env", []):
        match entry.get("valueFrom"):
            case None:
                variables[entry["name"]] = expand(entry.get("value", ""), variables)
            case {"fieldRef": {"fieldPath": path}}:
                variables[entry["name"]] = _field(pod, path)
            case {"secretKeyRef": reference} | {"configMapKeyRef": reference} as source:
                kind = "secret" if "secretKeyRef" in source else "configMap"
                items = [{"key": reference["key"], "path": entry["name"]}]
                found = _files(pod, kind, {**reference, "items": items})
                variables.update({name: value.decode() for name, value in found.items()})
            case source:
                raise NotImplementedError(source)
    return variables


def make_volume(pod, volume):
    """The folder that holds a volume. Called again, it brings the files up to date."""
    folder = pod.folder / "volumes" / volume["name"]
    folder.mkdir(parents=True, exist_ok=True)
    match volume:
        case {"emptyDir": _} | {"ephemeral": _}:
            return folder
        case {"persistentVolumeClaim": {"claimName": claim}}:
            return pod.node.folder / f"claim-{pod.namespace}-{claim}"
        case {"secret": source}:
            files = _files(pod, "secret", {**source, "name": source["secretName"]})
        case {"configMap": source}:
            files = _files(pod, "configMap", source)
        case {"projected": source}:
            parts = [_projected(pod, part) for part in source["sources"]]
            files = {path: data for part in parts for path, data in part.items()}
        case _:
            raise NotImplementedError(volume)
    group = 0o440 if "fsGroup" in pod.spec.get("securityContext", {}) else 0
    # The kubelet's layout: every name is a link through `..data`.
    version = folder / f"..{secrets.token_hex(4)}"
    version.mkdir()
    for path, data in files.items():
        (version / path).parent.mkdir(parents=True, exist_ok=True)
        (version / path).write_bytes(data)
        (version / path).chmod(source["defaultMode"] | group)
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")
    for entry in version.iterdir():
        if not (folder / entry.name).is_symlink():
            (folder / entry.name).symlink_to(f"..data/{entry.name}")
    return folder


def _projected(pod, part):
    match part:
        case {"serviceAccountToken": {"path": path}}:
            token = pod.node.plane.token_for(pod.namespace, pod.spec["serviceAccountName"])
            return {path: token.encode()}
        case {"downwardAPI": {"items": items}}:
            return {i["path"]: _field(pod, i["fieldRef"]["fieldPath"]).encode() for i in items}
        case _:
            ((kind, source),) = part.items()
            return _files(pod, kind, source)


def _data(pod, kind, source):
    path = f"/api/v1/namespaces/{pod.namespace}/{kind.lower()}s/{source['name']}"
    found = pod.node.plane.request("GET", path)
    if found is None and not source.get("optional"):
        raise NotYetError(f'{kind.lower()} "{source["name"]}" not found')
    decode = base64.b64decode if kind == "secret" else str.encode
    return {key: decode(value) for key, value in (found or {}).get("data", {}).items()}


def _files(pod, kind, source):
    data = _data(pod, kind, source)
    if "items" not in source:
        return data
    for item in source["items"]:
        if item["key"] not in data and not source.get("optional"):
            raise NotYetError(f"couldn't find key {item['key']} in {kind} {source['name']}")
    return {item["path"]: data[item["key"]] for item in source["items"] if item["key"] in data}


def _field(pod, path):
    if path in ("status.podIP", "status.podIPs"):
        return pod.address
    if match := re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path):
        return pod.manifest["metadata"].get(match[1], {}).get(match[2], "")
    section, key = path.split(".")
    return pod.manifest[section][key]
