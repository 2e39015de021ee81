"""Kafka in other shapes: three nodes, SASL over TLS, and its own command-line tools."""

import subprocess
from contextlib import ExitStack, contextmanager

from app.demo.local.java import fetch_jars, java_command, java_program
from app.demo.local.kafka import LOGGER, QUIET, VERSION, Broker
from app.demo.local.ports import LOOPBACK, free_port

USER, PASSWORD = "fleet", "correct-horse"


@contextmanager
def cluster(folder, size=3):
    """Gives the running Brokers, which keep three copies of a record and need two."""
    nodes = [Broker(folder / f"node-{n}", node_id=n, sync=False, heap="256m") for n in range(size)]
    with ExitStack() as running:
        for node in nodes:
            node.voters = {other.node_id: other.controller_port for other in nodes}
            node.cluster_id = nodes[0].cluster_id
            running.callback(node.kill)
            node.launch()
        for node in nodes:
            node.wait_ready()
        yield nodes


@contextmanager
def secure_broker(folder):
    """Gives a Broker, and a config's `kafka` section for its SASL_SSL listener.

    USER may log in with PLAIN or either SCRAM. The Broker's own `address` stays plaintext.
    """
    keystore, certificate = _make_certificate(folder)
    secure = f"{LOOPBACK}:{free_port()}"
    broker = Broker(folder, sync=False)
    listeners = f"PLAINTEXT://{broker.address},SASL_SSL://{secure}"
    login = "org.apache.kafka.common.security.{} required {};"
    scram = ("SCRAM-SHA-256", "SCRAM-SHA-512")
    logins = dict.fromkeys(scram, login.format("scram.ScramLoginModule", ""))
    logins["PLAIN"] = login.format("plain.PlainLoginModule", f"user_{USER}='{PASSWORD}'")
    broker.format_options = [f"--add-scram={m}=[name={USER},password={PASSWORD}]" for m in scram]
    broker.settings = {
        "listeners": f"{listeners},CONTROLLER://{LOOPBACK}:{broker.controller_port}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": (
            "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL"
        ),
        "sasl.enabled.mechanisms": ",".join(logins),
        "ssl.keystore.location": keystore,
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.password": PASSWORD,
        **{f"listener.name.sasl_ssl.{m.lower()}.sasl.jaas.config": j for m, j in logins.items()},
    }
    auth = {"username": USER, "password": PASSWORD}
    with broker:
        yield broker, {"servers": secure, "tls": {"ca": str(certificate)}, "auth": auth}


def kafka_tool(main_class, *arguments):
    """The output of, say, "consumer.group.ConsumerGroupCommand"."""
    jars = fetch_jars(f"kafka-tools-{VERSION}", f"org.apache.kafka:kafka-tools:{VERSION}", LOGGER)
    command = java_command(jars, f"org.apache.kafka.tools.{main_class}", QUIET)
    return subprocess.check_output([*command, *arguments], text=True)


def _make_certificate(folder):
    folder.mkdir(parents=True, exist_ok=True)
    keystore, certificate = folder / "kafka.p12", folder / "kafka.pem"
    keytool = [java_program("keytool"), "-keystore", keystore, "-storepass", PASSWORD]
    subject = ["-dname", "CN=kafka", "-ext", f"san=ip:{LOOPBACK}"]
    subprocess.run([*keytool, "-genkeypair", "-keyalg", "EC", *subject], check=True)
    subprocess.run([*keytool, "-exportcert", "-rfc", "-file", certificate], check=True)
    return keystore, certificate
