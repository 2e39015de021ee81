# Pimoroni Breakout Garden on a Raspberry Pi. Most numbers arrive as text.
key: host
time: end
fields:
  host: str
  ipaddress: str
  uuid: str
  end: float                      # epoch seconds
  te: float                       # seconds since the script started
  systemtime: str                 # the Pi's local time, with no zone
  starttime: str
  cputemp: float                  # C
  memory: float                   # percent in use
  diskusage: float                # MiB free
  bme680_tempc: float
  bme680_tempf: float
  bme680_humidity: float          # percent
  bme680_pressure: float          # hPa
  ltr559_lux: float
  ltr559_prox: int
  BH1745_red: float
  BH1745_green: float
  BH1745_blue: float
  BH1745_clear: float
  VL53L1X_distance_in_mm: int
  lsm303d_accelerometer: str      # "+00.06g : -01.01g : +00.04g"
  accel_x: {type: float, from: lsm303d_accelerometer, pattern: '^([^:g]+)'}
  accel_y: {type: float, from: lsm303d_accelerometer, pattern: '^[^:]*:([^:g]+)'}
  accel_z: {type: float, from: lsm303d_accelerometer, pattern: '^[^:]*:[^:]*:([^:g]+)'}
  lsm303d_magnetometer: str       # "+00.04 : +00.34 : -00.10"
  mag_x: {type: float, from: lsm303d_magnetometer, pattern: '^([^:]+)'}
  mag_y: {type: float, from: lsm303d_magnetometer, pattern: '^[^:]*:([^:]+)'}
  mag_z: {type: float, from: lsm303d_magnetometer, pattern: '^[^:]*:[^:]*:([^:]+)'}
  imgname: str                    # paths on the Pi
  imgnamep: str
  human_string: str               # from the variant that classifies its pictures
  score: float
