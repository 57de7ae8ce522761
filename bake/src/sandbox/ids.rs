//! Gives an ordinary user's namespace the ids that a Debian system needs.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::error::Advise;
use kbake_common::fail;
use nix::unistd::{Gid, Uid, User};

use crate::host::HostCommand;

/// Ids 1 to 65534, the last of which is `nobody`. Root is the user's own id.
const NEEDED: u64 = 65_534;

pub(super) fn is_root() -> bool {
    Uid::effective().is_root()
}

/// A range of subordinate user or group ids, and the program that maps it into a namespace.
struct IdRange {
    program: PathBuf,
    own: u32,
    start: u64,
}

pub(super) async fn map(pid: u32) -> Result<()> {
    if is_root() {
        return ["uid_map", "gid_map"].into_iter().try_for_each(|name| keep_all(pid, name));
    }
    for IdRange { program, own, start } in id_ranges()? {
        let arguments = [pid.into(), 0, own.into(), 1, 1, start, NEEDED].map(|id| id.to_string());
        HostCommand::default().output(&program, arguments).await?;
    }
    Ok(())
}

/// Maps each of root's ids to itself, so that root keeps its access to the host's files.
fn keep_all(pid: u32, map: &str) -> Result<()> {
    let own = fs_err::read_to_string(format!("/proc/self/{map}"))?;
    let unchanged = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [first, _, count] => format!("{first} {first} {count}\n"),
        _ => String::new(),
    };
    Ok(fs_err::write(format!("/proc/{pid}/{map}"), String::from_iter(own.lines().map(unchanged)))?)
}

/// Describes the subordinate ids that a sandbox would use, for `kbake doctor`.
pub(crate) fn describe() -> Result<String> {
    if is_root() {
        return Ok("root needs none".into());
    }
    let [users, groups] = id_ranges()?;
    Ok(format!("users from {}, groups from {}", users.start, groups.start))
}

fn id_ranges() -> Result<[IdRange; 2]> {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    // A statically linked kbake cannot look up users in LDAP, so `$USER` is the fallback. That is
    // safe, as newuidmap checks the range again.
    let user = User::from_uid(uid)?.map(|user| user.name).or_else(|| std::env::var("USER").ok());
    let user = user.unwrap_or_else(|| uid.to_string());
    let grant = |program, file, own| {
        let ranges = fs_err::read_to_string(file).unwrap_or_default();
        let Some(start) = first_id(&ranges, &[&user, &uid.to_string()]) else {
            let start = free_start(&ranges);
            let range = format!("{start}-{}", start.saturating_add(65_535));
            fail!(
                "{file} gives {user} no range of {NEEDED} subordinate ids";
                "run kbake with sudo, or once: sudo usermod --add-subuids {range} --add-subgids {range} {user}"
            );
        };
        let program = crate::host::find_program(program)
            .hint("run kbake with sudo, or once: sudo apt-get install uidmap")?;
        Ok(IdRange { program, own, start })
    };
    Ok([
        grant("newuidmap", "/etc/subuid", uid.as_raw())?,
        grant("newgidmap", "/etc/subgid", gid.as_raw())?,
    ])
}

/// The owner, first id and count of each line of subuid(5).
fn ranges(file: &str) -> impl Iterator<Item = (&str, u64, u64)> {
    file.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?, fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    })
}

fn first_id(file: &str, owners: &[&str]) -> Option<u64> {
    let mut own = ranges(file).filter(|(owner, ..)| owners.contains(owner));
    own.find(|&(_, _, count)| count >= NEEDED).map(|(_, start, _)| start)
}

/// The first id after all the ranges in `file`, and no lower than `useradd`'s first.
fn free_start(file: &str) -> u64 {
    ranges(file).map(|(_, start, count)| start.saturating_add(count)).fold(100_000, u64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_and_large_enough_range_counts() {
        let file = "ann:100000:65536\n# note\nbob:200000:100\n1001:300000:65536\n";
        assert_eq!(first_id(file, &["bob", "1001"]), Some(300_000));
        assert_eq!(first_id(file, &["bob", "1002"]), None);
        assert_eq!(free_start(file), 365_536);
    }
}
