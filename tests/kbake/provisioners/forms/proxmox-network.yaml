network:
  version: 2
  renderer: networkd
  ethernets:
    # The key is no card's name, and there is no `set-name`.
    net0:
      match: {macaddress: "52:54:00:12:34:56"}
      dhcp4: false
      dhcp6: false
      addresses: [168.63.0.40/24]
      routes:
        - {to: 0.0.0.0/0, via: 168.63.0.2, metric: 100}
        - {to: 192.0.2.0/24, via: 168.63.0.2, table: 500}
      routing-policy:
        - {from: 168.63.0.40/32, table: 500}
