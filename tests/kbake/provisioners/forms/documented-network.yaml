version: 2
ethernets:
  cards:
    match: {name: "en*"}
  leased:
    match: {name: "eth*"}
    dhcp4: true
  private:
    match: {name: "ib*"}
    dhcp4: true
    dhcp4-overrides: {use-domains: false, use-mtu: false}
bonds:
  bond0:
    interfaces: [cards]
    parameters: {mode: 802.3ad}
vlans:
  vlan7:
    id: 7
    link: bond0
    addresses: [192.0.2.7/24]
    routes:
      - {to: default, via: 192.0.2.1}
