//! Package versions, ordered as in deb-version(7).

use std::cmp::Ordering;

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// A version, `[EPOCH:]UPSTREAM[-REVISION]`. It does not implement `Hash`, because different texts
/// such as `1.0` and `1.00` are equal.
#[derive(Debug, Clone, Serialize, Deserialize, Display)]
#[serde(transparent)]
pub(crate) struct Version(Box<str>);

impl Version {
    /// The upstream release that was packaged: `1.7.24` of `1.7.24~ds1-6`.
    pub(crate) fn upstream_release(&self) -> Option<semver::Version> {
        let upstream = self.parts().1;
        let end = upstream.find(|c: char| !c.is_ascii_digit() && c != '.');
        let mut numbers = upstream[..end.unwrap_or(upstream.len())].split('.').map(str::parse);
        let mut next = || numbers.next().and_then(Result::ok);
        Some(semver::Version::new(next()?, next().unwrap_or(0), next().unwrap_or(0)))
    }

    fn parts(&self) -> (&str, &str, &str) {
        let (epoch, rest) = self.0.split_once(':').unwrap_or(("", &self.0));
        let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
        (epoch, upstream, revision)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let (ours, theirs) = (self.parts(), other.parts());
        compare(ours.0, theirs.0)
            .then_with(|| compare(ours.1, theirs.1))
            .then_with(|| compare(ours.2, theirs.2))
    }
}

/// Compares two parts of a version as dpkg does: first the leading non-digits, then the digits, and
/// so on.
fn compare(left: &str, right: &str) -> Ordering {
    let (mut left, mut right) = (left.as_bytes(), right.as_bytes());
    while !left.is_empty() || !right.is_empty() {
        let text = |byte: &u8| !byte.is_ascii_digit();
        let by_text = weights(take(&mut left, text)).cmp(weights(take(&mut right, text)));
        let order = by_text.then_with(|| number(&mut left).cmp(&number(&mut right)));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

fn take<'a>(bytes: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let run;
    (run, *bytes) = bytes.split_at(bytes.iter().take_while(|byte| wanted(byte)).count());
    run
}

/// A tilde sorts before the end of the run, the end before letters, and letters before the rest.
fn weights(run: &[u8]) -> impl Iterator<Item = i32> {
    let weight = |&byte: &u8| match byte {
        b'~' => -1,
        _ if byte.is_ascii_alphabetic() => i32::from(byte),
        _ => i32::from(byte) + 256,
    };
    run.iter().map(weight).chain([0])
}

/// A sort key for a number of any length.
fn number<'a>(bytes: &mut &'a [u8]) -> (usize, &'a [u8]) {
    take(bytes, |&byte| byte == b'0');
    let digits = take(bytes, u8::is_ascii_digit);
    (digits.len(), digits)
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        Self(text.trim().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_as_the_manual_says() {
        let ascending = [
            "1~~",
            "1~~a",
            "1~",
            "1",
            "1-1",
            "1a",
            "1+",
            "1.2",
            "1.10",
            "99999999999999999999",
            "1:0",
        ];
        for pair in ascending.windows(2) {
            assert!(Version::from(pair[0]) < Version::from(pair[1]), "{pair:?}");
        }
        for (left, right) in [("1.0", "1.00"), ("0:1", "1"), ("1-0", "1"), ("1a", "1a0")] {
            assert_eq!(Version::from(left), Version::from(right));
        }
    }

    #[test]
    fn the_upstream_release_is_found() {
        let release = |text| Version::from(text).upstream_release().map(|found| found.to_string());
        assert_eq!(release("1.7.24~ds1-6+deb13u1").unwrap(), "1.7.24");
        assert_eq!(release("5:17.03.2~ce-0~debian-jessie").unwrap(), "17.3.2");
        assert_eq!(release("git"), None);
    }

    mod servers {
        use std::io::Write;
        use std::process::{Command, Stdio};

        use super::*;

        /// The order is total, so if dpkg agrees on each pair of neighbours, it agrees on all.
        #[test]
        fn dpkg_agrees_on_every_version_in_the_real_index() {
            let fetch = "curl -sfL \"$(../tests/debian-mirror)/dists/trixie/main/binary-amd64/Packages.xz\" \
                         | xz -dc | sed -n 's/^Version: //p' | sort -u";
            let text = Command::new("sh").args(["-c", fetch]).output().unwrap().stdout;
            let mut versions: Vec<_> =
                str::from_utf8(&text).unwrap().lines().map(Version::from).collect();
            assert!(versions.len() > 20_000);
            versions.sort();

            let claim = |pair: &[Version]| {
                format!(
                    "{} {} {}\n",
                    pair[0],
                    if pair[0] == pair[1] { "eq" } else { "lt" },
                    pair[1]
                )
            };
            let agrees = |claims: String| {
                let mut xargs = Command::new("xargs");
                let mut xargs = xargs
                    .args(["-P2", "-n3", "dpkg", "--compare-versions"])
                    .stdin(Stdio::piped())
                    .spawn()
                    .unwrap();
                xargs.stdin.take().unwrap().write_all(claims.as_bytes()).unwrap();
                xargs.wait().unwrap().success()
            };
            assert!(agrees(versions.windows(2).map(claim).collect()));
            assert!(!agrees("2 lt 1".into()));
        }
    }
}
