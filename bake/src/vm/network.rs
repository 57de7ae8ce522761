//! A private network: guests that are wired to each other, and to nothing else.
//!
//! The wires are socket pairs, which have no address for anyone else to connect to. The first
//! guest's QEMU is the hub, so no root, bridge or helper is needed.

use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use serde_json::{Value, json};

/// The router and name server. kubeadm and CoreDNS need one to be named, but none has to answer.
///
/// RFC 5737 keeps this range for examples, so no addon's pod network overlaps it.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const FIRST_HOST: u8 = 10;

/// One guest's place in a private network.
pub(crate) struct Card {
    host: u8,
    pub(super) wires: Vec<OwnedFd>,
}

/// A card for each of `guests`. The others reach each other only while the first one runs.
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

    fn mac(&self) -> String {
        format!("52:54:00:6b:62:{:02x}", self.host)
    }

    /// For the seed, as there is no DHCP server. Every renderer of cloud-init's takes version 1.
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

    /// QEMU's options for the card, and for a hub that joins it to the wires.
    pub(super) fn options(&self) -> Vec<[String; 2]> {
        let option = |name: &str, value: String| [name.to_owned(), value];
        let mut options = vec![
            option("-netdev", "hubport,id=card,hubid=0".into()),
            option("-device", format!("virtio-net-pci,netdev=card,mac={}", self.mac())),
        ];
        for fd in self.wires.iter().map(AsRawFd::as_raw_fd) {
            options.push(option("-netdev", format!("socket,id=wire{fd},fd={fd}")));
            options.push(option("-netdev", format!("hubport,id=port{fd},hubid=0,netdev=wire{fd}")));
        }
        options
    }
}
