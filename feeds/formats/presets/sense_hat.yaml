# A Raspberry Pi's Sense HAT. It names neither the device nor the time.
key: coalesce(meta.topic, meta.source)
fields:
  temp: float                     # C
  tempf: float                    # as sent, which is 20 F too low
  temp_f: {type: float, from: temp, scale: 1.8, offset: 32}
  cputemp: float                  # C
  humidity: float                 # percent
  pressure: float                 # hPa
  pitch: float                    # degrees
  roll: float
  yaw: float
  x: float                        # g
  y: float
  z: float
