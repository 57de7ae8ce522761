//! The files that make a machine unique, and that an image must therefore not hold.

use std::path::Path;

/// Each check of `kbake verify`, and the files that fail it unless they are empty.
///
/// The last part of a pattern may have one `*`.
pub(crate) const CHECKS: [(&str, &[&str]); 4] = [
    ("it has no machine-id", &["/etc/machine-id", "/var/lib/dbus/machine-id"]),
    ("it has no SSH host key", &["/etc/ssh/ssh_host*_key", "/etc/ssh/ssh_host*_key.pub"]),
    ("it has no cloud-init state", &["/var/lib/cloud/instances/*", "/var/lib/cloud/data/*"]),
    (
        "it has no lease or random seed",
        &[
            "/var/lib/dhcp/*",
            "/var/lib/dhcpcd/*",
            "/var/lib/systemd/random-seed",
            "/var/lib/urandom/*",
        ],
    ),
];

/// Whether `path` is one of the files in [`CHECKS`], or is inside one of their folders.
pub(crate) fn is_identity_file(path: &Path) -> bool {
    let mut patterns = CHECKS.iter().flat_map(|(_, patterns)| *patterns);
    patterns.any(|pattern| path.ancestors().any(|path| matches(pattern, &path.to_string_lossy())))
}

/// As in a shell, `*` matches neither a slash nor a hidden name.
pub(crate) fn matches(pattern: &str, path: &str) -> bool {
    let Some((start, end)) = pattern.split_once('*') else { return path == pattern };
    let middle = path.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    middle.is_some_and(|middle| !middle.contains('/') && !middle.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_key_is_identity_and_the_certificate_authority_beside_it_is_not() {
        for path in [
            "/etc/ssh/ssh_host_key",
            "/etc/ssh/ssh_host_rsa_key.pub",
            "/var/lib/cloud/instances/a/b",
        ] {
            assert!(is_identity_file(Path::new(path)), "{path}");
        }
        for path in ["/etc/ssh/ssh_host_ca.pub", "/var/lib/dhcp/.keep", "/var/lib/cloud/scripts/a"]
        {
            assert!(!is_identity_file(Path::new(path)), "{path}");
        }
    }
}
