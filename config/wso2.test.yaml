# headwater test -c config/wso2.yaml

tests:
  - name: a hot sensor in a CSV file
    input:
      - feed: sent
        message: |
          1001,701,temperature,-90.2,38.6, 41.0,21.5
          1002,702,temperature,-92.3,38.9, 38.5,36.25
    alerts:
      - {rule: too_hot, key: "702", state: firing, message: Sensor 702 reads 36.25}
