"""Stands in for a cloud's metadata service: metadata.py SERVICE FOLDER.

QEMU starts this for each connection of a guest, which it passes as standard input and output. So the
service has no address on the host. FOLDER has the machine's `instance.json` and `user-data`, and
gets a line in `requests` for each reply. Like the real services, it refuses a request that lacks
their token or header.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs

Reply = tuple[int, bytes]
NOT_FOUND = (404, b"")
EC2_TOKEN = "a-token"
GOAL_STATE = """<GoalState><Incarnation>1</Incarnation><Container>
<ContainerId>container-1</ContainerId>
<RoleInstanceList><RoleInstance><InstanceId>role-1</InstanceId></RoleInstance></RoleInstanceList>
</Container></GoalState>"""


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, list[str]]
    headers: dict[str, str]
    body: bytes


@dataclass
class Instance:
    name: str
    user: str
    keys: list[str]
    mac: str
    address: str
    # Further paths below EC2's meta-data/, with their values.
    ec2_extras: dict[str, str]
    user_data: bytes


def text(value: str) -> Reply:
    return 200, value.encode()


def ec2_tree(instance: Instance, path: str) -> Reply:
    """A value of EC2's API, or the listing of a folder. Nova offers the same API."""
    name = "/".join(path.strip("/").split("/")[1:])
    if name == "user-data":
        return 200, instance.user_data
    if name == "meta-data/public-keys" and instance.keys:
        return text("0=login")
    role = {
        "Code": "Success",
        "AccessKeyId": "dummy",
        "SecretAccessKey": "dummy",
        "Token": "dummy",
        "Expiration": "2099-01-01T00:00:00Z",
    }
    meta_data = {
        "instance-id": "i-0123456789abcdef0",
        "hostname": instance.name,
        "local-hostname": instance.name,
        "local-ipv4": instance.address,
        "placement/availability-zone": "eu-west-1a",
        "iam/security-credentials/node": json.dumps(role),
        f"network/interfaces/macs/{instance.mac}/device-number": "0",
        f"network/interfaces/macs/{instance.mac}/local-ipv4s": instance.address,
        **{f"public-keys/{n}/openssh-key": key for n, key in enumerate(instance.keys)},
        **instance.ec2_extras,
    }
    values = {f"meta-data/{key}": value for key, value in meta_data.items()}
    identity = {"region": "eu-west-1", "availabilityZone": "eu-west-1a"}
    values["dynamic/instance-identity/document"] = json.dumps(identity)
    if name in values:
        return text(values[name])
    below = (key.removeprefix(f"{name}/") for key in values if key.startswith(f"{name}/"))
    entries = {"".join(rest.partition("/")[:2]) for rest in below}
    return text("\n".join(sorted(entries))) if entries else NOT_FOUND


def ec2(instance: Instance, request: Request) -> Reply:
    if request.path == "/latest/api/token":
        if request.method != "PUT":
            return 405, b""
        has_lifetime = "x-aws-ec2-metadata-token-ttl-seconds" in request.headers
        return text(EC2_TOKEN) if has_lifetime else (400, b"")
    if request.headers.get("x-aws-ec2-metadata-token") != EC2_TOKEN:
        return 401, b""
    return ec2_tree(instance, request.path)


def openstack(instance: Instance, request: Request) -> Reply:
    if request.path.rstrip("/") == "/openstack":
        return text("2018-08-27\nlatest")
    if not request.path.startswith("/openstack/"):
        return ec2_tree(instance, request.path)
    meta_data = {
        "uuid": "83679162-1378-4288-a2d4-70e13ec132aa",
        "name": instance.name,
        "hostname": f"{instance.name}.novalocal",
        "public_keys": dict(enumerate(instance.keys)),
    }
    network_data = {
        "links": [{"id": "tap0", "type": "ovs", "ethernet_mac_address": instance.mac, "mtu": 1450}],
        "networks": [{"id": "network0", "type": "ipv4_dhcp", "link": "tap0"}],
        "services": [],
    }
    files = {
        "meta_data.json": text(json.dumps(meta_data)),
        "network_data.json": text(json.dumps(network_data)),
        "user_data": (200, instance.user_data),
    }
    return files.get(request.path.rpartition("/")[2], NOT_FOUND)


def gce(instance: Instance, request: Request) -> Reply:
    if request.headers.get("metadata-flavor") != "Google":
        return 403, b""
    keys = "\n".join(f"{instance.user}:{key}" for key in instance.keys)
    values = {
        "instance/id": "4567890123456789",
        "instance/zone": "projects/1/zones/europe-west4-a",
        "instance/hostname": f"{instance.name}.europe-west4-a.c.platform.internal",
    }
    if "recursive" in request.query:
        values["instance/attributes"] = json.dumps({"user-data": instance.user_data.decode()})
        values["project/attributes"] = json.dumps({"ssh-keys": keys})
    name = request.path.removeprefix("/computeMetadata/v1/").rstrip("/")
    return text(values[name]) if name in values else NOT_FOUND


def azure(instance: Instance, request: Request) -> Reply:
    if request.headers.get("metadata") != "true" or "api-version" not in request.query:
        return 400, b""
    # Azure's network addon gives the card's further addresses to pods.
    addresses = [{"privateIpAddress": address} for address in (instance.address, "168.63.0.200")]
    card = {
        "macAddress": instance.mac.replace(":", "").upper(),
        "ipv4": {"ipAddress": addresses, "subnet": [{"address": "168.0.0.0", "prefix": "7"}]},
    }
    compute = {
        "location": "westus2",
        "osProfile": {"adminUsername": instance.user, "computerName": instance.name},
        "publicKeys": [{"keyData": key} for key in instance.keys],
    }
    document = json.dumps({"compute": compute, "network": {"interface": [card]}})
    return text(document) if request.path == "/metadata/instance" else NOT_FOUND


def azure_wire_server(_: Instance, request: Request) -> Reply:
    if "x-ms-version" not in request.headers:
        return 400, b""
    call = (request.method, request.query.get("comp"))
    if call == ("GET", ["goalstate"]):
        return text(GOAL_STATE)
    if call == ("POST", ["health"]):
        is_ready = all(word in request.body for word in (b">container-1<", b">role-1<", b">Ready<"))
        return (200 if is_ready else 400), b""
    return NOT_FOUND


def read_request() -> Request:
    stream = sys.stdin.buffer
    method, target, _ = stream.readline().decode().split()
    headers = {}
    while line := stream.readline().decode().strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    path, _, query = target.partition("?")
    body = stream.read(int(headers.get("content-length", 0)))
    return Request(method, path, parse_qs(query), headers, body)


def main() -> None:
    services = {it.__name__: it for it in (ec2, openstack, gce, azure, azure_wire_server)}
    service, folder = services[sys.argv[1]], Path(sys.argv[2])
    fields = json.loads((folder / "instance.json").read_text())
    instance = Instance(**fields, user_data=(folder / "user-data").read_bytes())
    request = read_request()
    status, body = service(instance, request)
    with (folder / "requests").open("a") as log:
        log.write(f"{status} {request.method} {request.path}\n")
    head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    sys.stdout.buffer.write(head.encode() + body)


if __name__ == "__main__":
    main()
