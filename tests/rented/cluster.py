"""A broker as people rent it: records of 2 MiB, a login, ACLs, and no topic made unasked."""

import argparse
import shlex

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from app.demo.local.kafka import Broker
from app.demo.local.ports import LOOPBACK, free_port
from tests.rented.provider import AUDIENCE, ISSUER, Provider
from tests.support import wait_for
from tests.support.topics import admin_client

CAP = 2 * 2**20
ADMINISTRATOR = "administrator"
_SECURITY = "org.apache.kafka.common.security"
_OPERATIONS = {it.name.replace("_", ""): it for it in AclOperation}


class Rented:
    """Users come in at `servers`, with tokens. The administrator has the broker's own address."""

    def __init__(self, folder):
        self.provider, self.broker = Provider(), Broker(folder, sync=False, heap="512m")
        self.servers, self.address = f"{LOOPBACK}:{free_port()}", self.broker.address
        listeners = f"PLAINTEXT://{self.address},USERS://{self.servers}"
        oauth, keys = "listener.name.users.oauthbearer.sasl", f"{self.provider.url}/keys"
        self.broker.settings = {
            "listeners": f"{listeners},CONTROLLER://{LOOPBACK}:{self.broker.controller_port}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,USERS:SASL_PLAINTEXT"
            ),
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            f"{oauth}.jaas.config": f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required;",
            f"{oauth}.server.callback.handler.class": (
                f"{_SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler"
            ),
            "sasl.oauthbearer.jwks.endpoint.url": keys,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "connections.max.reauth.ms": 3_600_000,  # A session then ends with its token.
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{ADMINISTRATOR}",
            "auto.create.topics.enable": "false",
            "message.max.bytes": CAP,
            "socket.request.max.bytes": CAP + 2**16,
            "log.cleaner.backoff.ms": 200,
        }
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("JAVA_TOOL_OPTIONS", allowed)
            self.broker.launch()

    def kafka(self, user, **auth):
        """A config's `kafka` section."""
        login = self.provider.auth(user, **auth)
        return {"servers": self.servers, "partitions": 2, "replication": 1, "auth": login}

    def carry_out(self, commands):
        """Does what these commands for Kafka's tools say, without starting Java for each."""
        topics, acls = [], []
        for tool, *arguments in filter(None, (shlex.split(it, comments=True) for it in commands)):
            if tool == "kafka-topics.sh":
                topics.append(_topic(arguments))
            elif tool == "kafka-acls.sh":
                acls += _acls(arguments)
        admin = admin_client(self.address)
        known = admin.list_topics(timeout=60).topics
        topics = [it for it in topics if it.topic not in known]
        for make, some in ((admin.create_acls, acls), (admin.create_topics, topics)):
            for done in make(some).values() if some else ():
                done.result()
        names = {it.topic for it in topics}
        wait_for(lambda: names <= admin.list_topics(timeout=60).topics.keys())

    def close(self):
        self.broker.kill()
        self.provider.shutdown()


def _parsed(arguments, *options):
    parser = argparse.ArgumentParser()
    for option in options:
        parser.add_argument(f"--{option}", action="append", default=[])
    return parser.parse_known_args(arguments)[0]


def _topic(arguments):
    it = _parsed(arguments, "topic", "partitions", "replication-factor", "config")
    settings = dict(each.split("=") for each in it.config)
    return NewTopic(*it.topic, int(*it.partitions), int(*it.replication_factor), config=settings)


def _acls(arguments):
    resources = ("topic", "group", "transactional-id")
    it = _parsed(arguments, *resources, "allow-principal", "resource-pattern-type", "operation")
    kind = next(k for k in ("topic", "group", "transactional_id") if getattr(it, k))
    return [
        AclBinding(
            *(ResourceType[kind.upper()], *getattr(it, kind)),
            *(ResourcePatternType[it.resource_pattern_type[0].upper()], *it.allow_principal, "*"),
            *(_OPERATIONS[operation.upper()], AclPermissionType.ALLOW),
        )
        for operation in it.operation
    ]
