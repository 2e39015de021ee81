# A round trip through a WSO2 CEP server that stays in service for now. CSV files are posted to
# its receiver as JSON, and the text events that it publishes come back to be written to files.
#
#   headwater demo wso2

name: wso2
kafka: {servers: "${KAFKA:-127.0.0.1:9092}", partitions: 2}
web: {listen: "${WEB:-127.0.0.1:6066}"}
edge: {id: office, spool: {path: data/wso2/spool.db}}

sources:
  inbox:
    type: file
    path: data/wso2/inbox/*.csv
    after: move                         # To data/wso2/inbox/done/.
  publisher:                            # Point WSO2's HTTP publisher at /endpoints/results.
    type: http
    listen: ${HTTP_LISTEN:-127.0.0.1:9179}

feeds:
  # A field's prefix says which section of a WSO2 event holds it.
  sent:
    from: inbox
    format: {csv: {header: false}}
    key: meta_sensorId
    fields:
      meta_timestamp: int
      meta_sensorId: int
      meta_sensorName: str
      correlation_longitude: float
      correlation_latitude: float
      humidity: float
      sensorValue: float

  returned:
    from: publisher
    match: /endpoints/results
    format: wso2

rules:
  # The CEP server's query, moved here. Once all of them have moved, it can be switched off.
  too_hot:
    from: sent
    when: sensorValue > 30
    message: "Sensor {key} reads {sensorValue}"

sinks:
  receiver:
    type: http
    from: sent
    url: ${WSO2_URL:-http://127.0.0.1:8099/endpoints/sensors}       # WSO2's own port is 9763.
    format: wso2_json
    batch: 100

  results:
    type: files
    from: returned
    format: jsonl
    path: data/wso2/results
    max_age: 10s
