# An uplink from The Things Stack (version 3), by MQTT or a webhook. It leaves out what is zero.
key: coalesce(device, dev_eui)
time: received_at
sender: end_device_ids
otherwise: "read version 2, the event stream or an export with `format: json`"
reading: [uplink_message]           # Joins and downlinks lack it.
decoded: uplink_message.decoded_payload
fields:
  device: {type: str, from: end_device_ids.device_id}
  dev_eui: {type: str, from: end_device_ids.dev_eui}
  application: {type: str, from: end_device_ids.application_ids.application_id}
  f_cnt: {type: int, from: uplink_message.f_cnt, default: 0}
  f_port: {type: int, from: uplink_message.f_port, default: 0}
  data: {type: bytes, from: uplink_message.frm_payload}
  rssi: {type: float, from: "uplink_message.rx_metadata[*].rssi", reduce: max}   # dBm
  snr: {type: float, from: "uplink_message.rx_metadata[*].snr", reduce: max}     # dB
  gateways: {type: int, from: "uplink_message.rx_metadata[*]", reduce: count}
