# SMS traffic through a radio tower, which only the topic names.
key: coalesce(meta.topic, meta.source)
time: SendDateTime
fields:
  SendDateTime: time              # ISO 8601 or epoch milliseconds
  SMSChannelId: int
  NetworkId: int
  GatewayId: int
  SMSCount: int
