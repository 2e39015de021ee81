# Each line of a bakery has a Sparkplug B gateway, with an oven behind it. A birth names the metrics,
# and later messages give only aliases, and only what has changed. It needs the extra `sparkplug`.
#
#   headwater demo sparkplug

name: sparkplug
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: bakery, spool: {path: data/sparkplug/spool.db}}

sources:
  broker:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: ["spBv1.0/bakery/#"]        # All of it: data means nothing without its births.

feeds:
  plant:                                # Gateways and ovens, keyed like bakery/line-1/oven.
    from: broker
    format: sparkplug
    fields:
      temp: {type: float, from: Zone 1/Temperature}
      door_open: {type: bool, from: Door Open}
    hold: [temp, door_open]             # What a message leaves out has not changed.

  oven:
    from: plant
    where: device == 'oven'

rules:
  too_hot:
    from: oven
    when: temp > 250 and not door_open
    for: 2m
    clear: temp < 245
    severity: critical
    message: "The oven of {node} is at {temp} C"

  # A gateway's death takes its oven offline too.
  oven_offline:
    from: oven
    when: not online
    message: "The oven of {node} is offline"

  # Sparkplug sends data at QoS 0, so a change that is lost is not sent again.
  messages_lost:
    from: plant
    when: missed > 0
    message: "{missed} messages from {node} were lost; ask it for a rebirth"
