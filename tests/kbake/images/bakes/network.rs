//! What a node takes from DHCP.

use kbake_bake::vm::Seed;
use serde_json::json;

use super::trixie::IMAGE;
use super::turn;
use crate::images::rig::guest::{Guest, MAC};

/// QEMU's DHCP server offers no MTU, so two more cards are wired together and one of them serves.
const CARDS: &str = "
    -netdev hubport,id=client,hubid=7 -device virtio-net-pci,netdev=client,mac=52:54:00:00:00:01
    -netdev hubport,id=server,hubid=7 -device virtio-net-pci,netdev=server,mac=52:54:00:00:00:02";

const SERVE: &str = "
cat >/run/systemd/network/05-server.network <<END
[Match]
MACAddress=52:54:00:00:00:02
[Network]
Address=192.0.2.1/24
DHCPServer=yes
[DHCPServer]
EmitRouter=no
NTP=192.0.2.123
SendOption=26:uint16:1400
SendOption=15:string:search.example
END
networkctl reload";

const TAKEN: &str = "
networkctl reconfigure client
timeout 120 sh -c 'until ip address show client | grep -q 192.0.2; do sleep 1; done'
sleep 2
cat /sys/class/net/client/mtu
grep -c search.example /etc/resolv.conf || true";

#[test]
#[ignore = "test-full"]
fn the_mtu_the_search_domain_and_the_time_servers_come_from_dhcp() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let mut guest = Guest::new(baked);
    let card = |name, mac| json!({ "match": { "macaddress": mac }, "set-name": name, "dhcp4": true, "optional": true });
    let cards = json!({ "main": card("main", MAC), "client": card("client", "52:54:00:00:00:01") });
    let network = json!({ "version": 2, "ethernets": cards });
    let seeded = guest.seeded_with(json!({}), |seed: Seed| seed.with_network(network));
    guest.boot(&format!("{seeded}{CARDS}"), &[]);
    guest.run(SERVE);
    assert_eq!(guest.run(TAKEN), "1400\n1\n");
    guest.run("timeout 60 sh -c 'until chronyc -n sources | grep 192.0.2.123; do sleep 1; done'");

    // netplan on its own takes only the MTU.
    guest.run("rm -r /run/systemd/network/*client*.d; networkctl reload; networkctl down client");
    assert_eq!(guest.run(TAKEN), "1400\n0\n");
}
