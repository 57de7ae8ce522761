//! Finds out how many bytes this process has written to its sockets that the peers have not
//! acknowledged.
//!
//! `ioctl(SIOCOUTQ)` would say the same, but reqwest does not hand out its sockets. And
//! `TCP_USER_TIMEOUT` only ends a stall: it cannot tell that a slow link is still draining.

use std::collections::{BTreeMap, HashSet};
use std::fs;

/// Unacknowledged bytes by socket. While this changes, something is still being sent.
///
/// The HTTP client does not say which socket carries a request, so one stalled request can go
/// unnoticed while others are sending. The map is empty if `/proc` is not available.
pub(super) fn unsent() -> BTreeMap<u64, u64> {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let ours: HashSet<u64> = descriptors
        .filter_map(|entry| {
            let target = fs::read_link(entry.path()).ok()?;
            target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
        })
        .collect();
    let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].map(fs::read_to_string);
    let rows = tables.iter().flatten().flat_map(|table| table.lines()).filter_map(parse_row);
    rows.filter(|(inode, queued)| *queued > 0 && ours.contains(inode)).collect()
}

/// Parses a socket's inode and `tx_queue` from a row of /proc/net/tcp.
fn parse_row(row: &str) -> Option<(u64, u64)> {
    let mut fields = row.split_whitespace();
    let (queued, _) = fields.nth(4)?.split_once(':')?;
    Some((fields.nth(4)?.parse().ok()?, u64::from_str_radix(queued, 16).ok()?))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn bytes_that_nobody_reads_are_seen() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert!(super::unsent().is_empty());
        socket.set_nonblocking(true).unwrap();
        while socket.write(&[0; 1 << 16]).is_ok() {}
        assert_eq!(super::unsent().len(), 1);
    }
}
