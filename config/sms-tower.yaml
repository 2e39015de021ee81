# A Raspberry Pi at a radio tower relays a record of each SMS. Every record is stamped with the
# agent that carried it and with when it arrived, so a slow link shows.
#
#   headwater demo sms-tower

name: sms-tower
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge:
  id: tower-pi
  tags: {version: "1.0.0"}              # Sent with every message.
  spool: {path: data/sms-tower/spool.db, max_size: 500MB}

sources:
  towers:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["/rpi/sensors/+"]          # The leading slash is part of the name.

feeds:
  sms:
    from: towers
    match: "/rpi/sensors/{tower}"
    format: sms
    key: tower
    set:
      agent: meta.edge
      agent_version: meta.tags.version
      reached_edge: meta.received
      reached_kafka: meta.ingested

rules:
  per_network:
    from: sms
    by: NetworkId
    window: {tumbling: 30s}
    compute:
      texts: sum(SMSCount)
      gateways: distinct(GatewayId)
    when: texts > 300
    message: "Network {key} sent {texts} texts in 30 seconds"

  tower_quiet:
    from: sms
    silent_for: 1m
    severity: critical
