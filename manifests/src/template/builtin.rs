//! The built-in addons, which are rendered when the user names no manifest.

use crate::text_file::TextFile;

macro_rules! embed {
    ($($name:literal),+) => { [$(TextFile::new($name, include_str!(concat!("../../addons/", $name)))),+] };
}

/// Jinja templates for cluster DNS, node logging and a default storage class, named as files.
pub fn builtin_addons() -> Vec<TextFile> {
    embed!("dns.yaml.in", "logging.yaml.in", "storage-class.yaml.in").into()
}
