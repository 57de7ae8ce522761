instance-id: vsphere-node
local-hostname: vsphere-node
wait-on-network: {ipv4: false, ipv6: false}
network:
  version: 2
  ethernets:
    id0:
      match: {macaddress: "52:54:00:12:34:56"}
      set-name: eth0
      wakeonlan: true
      dhcp4: false
      dhcp6: false
      accept-ra: false
      addresses: [168.63.0.40/24]
      gateway4: 168.63.0.2
