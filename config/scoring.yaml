# A worn pump shakes more than its load explains, long before the shaking itself is high.
# A model that was trained on healthy pumps says how much to expect. There is no plugin.
#
#   headwater demo scoring
#
# To train it on your own history, which the worker then takes up by itself:
#
#   headwater query -c scoring.yaml --csv "SELECT amps, vibration FROM pump WHERE id != 'pump-2'" \
#     | python scoring/train.py scoring/healthy.onnx

name: scoring
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: plant, spool: {path: data/scoring/spool.db}}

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
    enrich:
      healthy: {model: scoring/healthy.onnx, input: [amps]}     # Trained on simulated pumps.
    set:
      excess: round(vibration - healthy.value, 1)

rules:
  wearing_out:
    from: pump
    when: excess > 0.4                  # Several times the error that train.py prints.
    for: 30s
    clear: excess < 0.2
    message: "{key} shakes {excess} mm/s more than a healthy pump at this load"
    track: {worst: max(excess)}
