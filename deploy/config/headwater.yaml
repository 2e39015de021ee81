# The config that compose.yaml runs. Try it:
#   mosquitto_pub -q 1 -t fridges/a -m '{"id": "a", "temp": 9}'

name: fleet
kafka: {servers: "kafka:9092", partitions: 8}
web: {listen: "0.0.0.0:6066", token: "${HEADWATER_TOKEN}"}
edge: {id: edge-1, spool: {path: /var/lib/headwater/spool.db}}

sources:
  fridges: {type: mqtt, url: "mqtt://mosquitto:1883", topics: ["fridges/#"]}

feeds:
  fridge: {from: fridges, key: id, fields: {id: str, temp: float}}

rules:
  too_warm: {from: fridge, when: temp > 8, for: 1m, message: "{key} is at {temp} C"}
  gone_quiet: {from: fridge, silent_for: 10m}
