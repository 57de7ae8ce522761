//! `/etc/kbake-release`, in which a running node says which image and lock it came from.

use crate::lock::Lock;
use crate::sandbox::Entry;

/// The file, in the syntax of `os-release`, so that a shell and systemd can both read it.
pub(crate) fn release_file(lock: &Lock) -> Entry {
    let fields = [
        ("KBAKE_IMAGE", lock.name().to_owned()),
        ("KBAKE_LOCK_ID", lock.seed().to_string()),
        ("KBAKE_CREATED", lock.time().to_string()),
        ("KBAKE_DISTRO", lock.asked.distro.clone()),
        ("KBAKE_KUBERNETES", lock.kubernetes()),
        ("KBAKE_VERSION", lock.kbake.clone()),
    ];
    let lines = fields.map(|(key, value)| format!("{key}={}\n", quote(&value)));
    Entry::file("/etc/kbake-release", lines.concat())
}

fn quote(value: &str) -> String {
    let escape = |c: char| if "\"$\\`".contains(c) { format!("\\{c}") } else { c.to_string() };
    format!("\"{}\"", String::from_iter(value.chars().map(escape)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_any_name_as_it_is() {
        let name = r#"a "b" $(c) `d` \e 'f'"#;
        let script = format!("NAME={}; printf %s \"$NAME\"", quote(name));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, name.as_bytes());
    }
}
