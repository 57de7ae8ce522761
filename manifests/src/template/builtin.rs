//! The addons that kbake brings along.

use crate::source::Source;

macro_rules! embed {
    ($($name:literal),+) => { [$(Source::new($name, include_str!(concat!("../../addons/", $name)))),+] };
}

/// Jinja templates for cluster DNS, node logging and a default storage class, named as files.
pub fn builtin_addons() -> Vec<Source> {
    embed!("dns.yaml.in", "logging.yaml.in", "storage-class.yaml.in").into()
}
