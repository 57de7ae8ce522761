//! Gives an ordinary user's namespace the ids that a Debian system needs.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::fail;
use nix::unistd::{Gid, Uid, User};

use crate::host::HostCommand;

/// Ids 1 to 65534, the last of which is `nobody`. Root is the user's own id.
const NEEDED: u64 = 65_534;

pub(super) fn is_root() -> bool {
    Uid::effective().is_root()
}

/// The user's or the group's ids, and the program that maps them.
struct Grant {
    program: PathBuf,
    own: u32,
    start: u64,
}

pub(super) async fn map(pid: u32) -> Result<()> {
    if is_root() {
        return ["uid_map", "gid_map"].into_iter().try_for_each(|name| keep_all(pid, name));
    }
    for Grant { program, own, start } in grants()? {
        let arguments = [pid.into(), 0, own.into(), 1, 1, start, NEEDED].map(|id| id.to_string());
        HostCommand::default().output(&program, arguments).await?;
    }
    Ok(())
}

/// Root keeps every id that it has, and so its rights to the host's files.
fn keep_all(pid: u32, map: &str) -> Result<()> {
    let own = fs_err::read_to_string(format!("/proc/self/{map}"))?;
    let unchanged = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [first, _, count] => format!("{first} {first} {count}\n"),
        _ => String::new(),
    };
    Ok(fs_err::write(format!("/proc/{pid}/{map}"), String::from_iter(own.lines().map(unchanged)))?)
}

/// The ids that a sandbox would get.
pub(crate) fn describe() -> Result<String> {
    if is_root() {
        return Ok("root needs none".into());
    }
    let [users, groups] = grants()?;
    Ok(format!("users from {}, groups from {}", users.start, groups.start))
}

fn grants() -> Result<[Grant; 2]> {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    // A static kbake sees no user from LDAP. newuidmap does, and checks the range for itself.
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
            .with_context(|| format!("{program} is not installed"))
            .hint("run kbake with sudo, or once: sudo apt-get install uidmap")?;
        Ok(Grant { program, own, start })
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

/// Past everyone else's range, from where `useradd` starts.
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
