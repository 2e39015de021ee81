# An uplink from ChirpStack (version 4), in JSON, by MQTT or HTTP. It leaves out what is zero.
key: coalesce(dev_eui, device)      # Two devices may have one name.
time: time
sender: deviceInfo
otherwise: "read version 3 with `format: json`"
reading: [fCnt, fPort, data, rxInfo]    # The other events have none of these.
decoded: object
fields:
  device: {type: str, from: deviceInfo.deviceName}
  dev_eui: {type: str, from: deviceInfo.devEui}
  application: {type: str, from: deviceInfo.applicationName}
  f_cnt: {type: int, from: fCnt, default: 0}
  f_port: {type: int, from: fPort, default: 0}
  data: bytes
  rssi: {type: float, from: "rxInfo[*].rssi", reduce: max}   # dBm
  snr: {type: float, from: "rxInfo[*].snr", reduce: max}     # dB
  gateways: {type: int, from: "rxInfo[*]", reduce: count}
