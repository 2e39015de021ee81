# The config under which the spool and the topics beside it were written.
name: stored-v2
kafka: {servers: "${KAFKA}", partitions: 1, retention: 3650d}
web: {listen: "${WEB:-127.0.0.1:6066}"}
worker: {id: first}
edge: {id: depot, heartbeat: 1s, silent_after: 3650d, spool: {path: spool.sqlite}}
plugins: [site.py]
sources:
  fridges: {type: tcp, listen: "${TCP:-127.0.0.1:5005}"}
feeds:
  fridge:
    from: fridges
    format: json
    key: id
    time: ts
    max_behind: false
    fields: {id: str, n: int, temp: float}
    unique: [n]
    hold: true
rules:
  too_warm: {from: fridge, when: temp > 8, track: {peak: max(temp)}}
  daily: {from: fridge, window: {tumbling: 1d}, compute: {total: sum(temp), kinds: distinct(temp)}}
  recent: {from: fridge, window: {sliding: 2d}, compute: {readings: count()}, when: readings == 5}
  rebound:
    from: fridge
    pattern: [{step: high, when: temp > 10}, {step: low, when: temp < 2}]
    within: 2d
  odd: {from: fridge, unusual: temp}
  frozen: {from: fridge, when: temp < -30, for: 1h}
sinks:
  archive: {type: files, from: fridge, format: jsonl, path: archive, partition: none, max_age: 1s}
  # It never has anything to send. It is here for the state that the edge keeps in its spool.
  buzzer: {type: http, from: frozen, run_on: edge, url: "http://${WEB:-127.0.0.1:6066}/healthz"}
