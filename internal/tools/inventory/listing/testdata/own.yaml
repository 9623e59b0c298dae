machines:
  - name: WEB-01
    address: 198.51.100.11
    external_id: 0041
    instance_type: ProLiant DL380 Gen9
    labels: {env: prod, firmware: 1.10, spare: no}
    capacity:
      cpu: 32
      memory: 128Gi
    rack: Zürich 2
    bmc_password: hunter2
  - name: db-01
    id: 43
