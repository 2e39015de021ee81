# A worn pump shakes and warms more than its load explains, long before either value is high.
# A plugin scores each reading with a function of your own, and keeps totals in an ordinary Faust agent.
#
#   headwater demo plugin

name: plugin
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: plant, spool: {path: data/plugin/spool.db}}

plugins: [plugin/pumps.py]

sources:
  pumps:
    type: tcp
    listen: ${TCP_LISTEN:-127.0.0.1:5005}

feeds:
  pump:
    from: pumps
    key: id
    time: ts
    fields: {id: str, amps: float, vibration: float, temp: float}
    set:
      score: wear(amps, vibration, temp)        # The plugin's function.

rules:
  wearing_out:
    from: pump
    when: score > 6
    for: 30s
    clear: score < 3
    message: "{key} is {score:.0f} deviations from a healthy pump at this load"
    track: {worst: max(score)}
