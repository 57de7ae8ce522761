//! Debian's real archive, through this machine's mirror.

use std::path::Path;

use super::site::Site;
use super::{shell, write};
use crate::support::host_mirror::fetch;

/// That of its last point release. Mirrors have begun to drop the one that its security index lists.
pub(crate) const BULLSEYE_KERNEL: &str = "linux-image-cloud-amd64=5.10.223-1";

pub(crate) fn index(suite: &str) -> String {
    let folder = super::folder();
    let compressed = fetch(&format!("/dists/{suite}/main/binary-amd64/Packages.xz"));
    write(folder.path().join("Packages.xz"), compressed.unwrap());
    shell(folder.path(), "xz -dc Packages.xz")
}

/// Extracts the suite's `package` into `folder`, and returns its version.
pub(crate) fn extract(suite: &str, package: &str, folder: &Path) -> String {
    let index = index(suite);
    let paragraph =
        index.split("\n\n").find(|it| it.starts_with(&format!("Package: {package}\n"))).unwrap();
    let field = |name| paragraph.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    write(folder.join("package.deb"), fetch(&format!("/{}", field("Filename: "))).unwrap());
    shell(folder, "dpkg-deb --extract package.deb .");
    field("Version: ").to_owned()
}

/// Has `site` answer below /debian with the archive's packages, and with none of its indexes.
pub(crate) fn serve_pool(site: &Site) {
    site.otherwise(|path| fetch(path.strip_prefix("/debian").filter(|it| it.contains("/pool/"))?));
}
