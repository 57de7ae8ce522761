//! A private network that connects guests to each other, and to nothing else.
//!
//! Guests are connected by socket pairs, which have no address that another process could connect
//! to. The first guest's QEMU acts as the hub, so this needs no root and no bridge on the host.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use serde_json::{Value, json};

/// The address that guests are given as their router and name server. kubeadm and CoreDNS require
/// one, but nothing needs to answer there.
///
/// RFC 5737 keeps this range for examples, so no addon's pod network overlaps it.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const FIRST_HOST: u8 = 10;

/// One guest's network card on a private network.
pub(crate) struct Card {
    host: u8,
    pub(super) wires: Vec<OwnedFd>,
}

/// Makes a network with one card for each guest. It works only while the first guest, its hub,
/// runs.
pub(crate) fn private_network(guests: u8) -> Result<Vec<Card>> {
    let mut cards = vec![Card { host: FIRST_HOST, wires: Vec::new() }];
    for guest in 1..guests {
        let (at_hub, at_guest) = UnixStream::pair()?;
        cards[0].wires.push(at_hub.into());
        cards.push(Card { host: FIRST_HOST + guest, wires: vec![at_guest.into()] });
    }
    Ok(cards)
}

impl Card {
    pub(crate) fn address(&self) -> Ipv4Addr {
        let [a, b, c, _] = GATEWAY.octets();
        Ipv4Addr::new(a, b, c, self.host)
    }

    pub(super) fn mac(&self) -> String {
        format!("52:54:00:6b:62:{:02x}", self.host)
    }

    /// The card's static settings for cloud-init, as the network has no DHCP server. They are in
    /// version 1 of its format, which all of its network back ends support.
    pub(crate) fn configuration(&self) -> Value {
        let subnet = json!({
            "type": "static",
            "address": format!("{}/24", self.address()),
            "gateway": GATEWAY,
            "dns_nameservers": [GATEWAY],
        });
        let card = json!({ "type": "physical", "name": "eth0", "mac_address": self.mac(), "subnets": [subnet] });
        json!({ "version": 1, "config": [card] })
    }
}
