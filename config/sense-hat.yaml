# A Raspberry Pi's Sense HAT publishes to one retained topic. Its readings are archived as
# FlowFiles, which NiFi's UnpackContent reads, and a command goes back to its display.
#
#   headwater demo sense-hat

name: sense-hat
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: shelf, spool: {path: data/sense-hat/spool.db}}

sources:
  hat:
    type: mqtt
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topics: [sensor]                    # The copy that the broker replays is not read again.

feeds:
  hat:
    from: hat
    format: sense_hat
    set:
      # The angles run from 0 to 360, so 359 is nearly level.
      tilt: max(min(pitch, 360 - pitch), min(roll, 360 - roll))

rules:
  knocked_over:
    from: hat
    when: tilt > 45
    for: 3s
    clear: tilt < 10
    message: "The Sense HAT is tilted by {tilt:.0f} degrees"

  climate:
    from: hat
    window: {tumbling: 1m}
    compute:
      celsius: mean(temp)
      fahrenheit: mean(temp_f)          # Not the sender's own `tempf`, which is 20 too low.
      humidity: mean(humidity)

sinks:
  archive:
    type: files
    from: hat
    format: flowfile
    path: data/sense-hat/flowfiles
    max_age: 15s

  display:
    type: mqtt
    from: alerts
    where: rule == 'knocked_over'
    url: ${MQTT_URL:-mqtt://127.0.0.1:1883}
    topic: sensor/display
    message: "{'red' if state == 'firing' else 'green'}"
    retain: true
