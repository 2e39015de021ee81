# A shop that pulls this config, sounds its own alarms and ships through the relay hq.
name: fleet-v2
kafka: {servers: "${KAFKA}", partitions: 1, retention: 3650d}
web: {listen: "${WEB}"}
worker: {id: first}
edge:
  id: ${EDGE:-hq}
  uplink: {url: "${UPLINK:-}"}
  heartbeat: 1s
  silent_after: 3650d
  spool: {path: "${EDGE:-hq}.sqlite"}
plugins: [site.py]
lookups:
  limits: {file: limits.csv, key: id, fields: {most: int, aisle: str}}
sources:
  shops: {type: relay, edges: [hq], listen: "${RELAY}"}
  fridges: {type: tcp, edges: [shop], listen: "${TCP}"}
  memos: {type: tcp, edges: [shop], listen: "${MEMOS}", max_size: 2MiB}
feeds:
  fridge:
    from: fridges
    format: json
    key: id
    time: ts
    max_behind: false
    fields: {id: str, n: int, temp: float}
    enrich: {limit: {lookup: limits, by: id}}
  memo: {from: memos, format: json, key: meta.source, fields: {size: int}, topic: false}
rules:
  too_warm: {from: fridge, when: temp > limit.most, labels: {aisle: limit.aisle}}
sinks:
  buzzer: {type: http, from: too_warm, run_on: edge, url: "http://${RECEIVER}/buzzer"}
  chime:
    type: notify
    from: too_warm
    run_on: edge
    url: json://${RECEIVER}/chime
    title: "{key} {state}"
  pager:
    type: notify
    from: too_warm
    url: json://${RECEIVER}/pager,json://${RECEIVER}/deputy
    title: "{key} {state}"
