//! Finds out why this machine refuses to create namespaces, and says which commands allow it.

/// The sysctls that can forbid user namespaces: the name, the value that forbids, and one that
/// allows.
const SETTINGS: [(&str, &str, &str); 3] = [
    // Ubuntu 23.10 and later, GitHub's runners among them.
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
];

pub(super) fn remedy() -> String {
    let read = |name: &str| fs_err::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    remedy_for(super::ids::is_root(), |name| read(name).ok())
}

fn remedy_for(is_root: bool, sysctl: impl Fn(&str) -> Option<String>) -> String {
    const CONTAINER: &str = "in a container, start it with --privileged, or with \
        --cap-add SYS_ADMIN --security-opt apparmor=unconfined --security-opt seccomp=unconfined";
    let blocks =
        |(name, value, _): &(&str, &str, &str)| sysctl(name).is_some_and(|it| it.trim() == *value);
    match SETTINGS.into_iter().find(blocks) {
        _ if is_root => format!("root lacks CAP_SYS_ADMIN here; {CONTAINER}"),
        Some((name, _, allowing_value)) => format!(
            "{} forbids user namespaces; run kbake with sudo, or allow them:\n\
             sudo sysctl -w {name}={allowing_value}\n\
             echo {name}={allowing_value} | sudo tee /etc/sysctl.d/60-kbake.conf",
            if name.contains("apparmor") { "AppArmor" } else { "a kernel setting" },
        ),
        None => format!("run kbake with sudo; {CONTAINER}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apparmor_gets_its_own_remedy() {
        let ubuntu =
            |name: &str| Some(if name.starts_with("user.") { "9\n" } else { "1\n" }.into());
        let remedy = remedy_for(false, ubuntu);
        assert!(remedy.starts_with("AppArmor forbids"));
        assert!(remedy.contains("sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0\n"));
        assert!(remedy_for(true, ubuntu).contains("CAP_SYS_ADMIN"));
        assert!(!remedy_for(false, |_| None).contains("sysctl"));
    }
}
