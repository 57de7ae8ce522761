//! The distro and its packages in an SBOM, named in the ways that grype and trivy look for.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::licences::Licences;
use super::spdx::{Document, IMAGE, Package, encode};
use crate::debian::Selection;
use crate::sandbox::Root;
use crate::software::dpkg::{Installed, Source};

/// What the installed packages say of themselves. Read it before the user's overlays and scripts,
/// which may rebrand `os-release` or delete the copyright files.
#[derive(Serialize, Deserialize)]
pub(crate) struct Distro {
    /// Such as `debian`.
    id: String,
    /// Such as `13`. Scanners do not know a release by its code name.
    version: String,
    pub(super) licences: Licences,
}

impl Distro {
    pub(crate) async fn read(root: &Root) -> Result<Self> {
        let text = String::from_utf8_lossy(&root.read("/etc/os-release").await?).into_owned();
        let value = |key: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
            value.map(|value| value.trim_matches(['"', '\'']).to_owned())
        };
        let id = value("ID").context("the image's /etc/os-release has no ID")?;
        // Debian's testing and unstable have no number.
        let version = value("VERSION_ID").or_else(|| value("VERSION_CODENAME"));
        let version = version.unwrap_or_else(|| "unstable".to_owned());
        Ok(Self { id, version, licences: Licences::read(root).await? })
    }

    /// Adds the distro with its `installed` packages. `locked` gives the digests of their files.
    pub(super) fn add_to(&self, sbom: &mut Document, installed: &[Installed], locked: &Selection) {
        let distro = sbom.add_to(IMAGE, Package::new(&self.id, &self.version, "OPERATING_SYSTEM"));
        let locked = BTreeMap::from_iter(
            locked.packages().map(|it| ((it.name.clone(), it.version.to_string()), it)),
        );
        let mut built_into = BTreeMap::<&Source, Vec<String>>::new();
        for package in installed {
            let Installed { name, version, architecture, source, built_using } = package;
            let pinned = locked.get(&(name.clone(), version.clone()));
            let purl = self.purl(name, version, architecture) + &upstream(package);
            let entry = Package {
                purl: Some(purl),
                digest: pinned.map(|it| it.blob.digest),
                licence: self.licences.of(name).map(str::to_owned),
                source_info: Some(built_from(source)),
                ..Package::new(name, version, "INSTALL")
            };
            let id = sbom.add_to(&distro, entry);
            for source in built_using {
                built_into.entry(source).or_default().push(id.clone());
            }
        }
        // Without these, no scanner would look up `linux` for a kernel from `linux-signed-amd64`.
        for (source @ Source { name, version }, packages) in built_into {
            let id = sbom.add(Package {
                purl: Some(self.purl(name, version, "source")),
                source_info: Some(built_from(source)),
                ..Package::new(name, version, "SOURCE")
            });
            // grype would drop a package that another is `GENERATED_FROM`.
            packages.iter().for_each(|package| sbom.relate(package, "STATIC_LINK", &id));
        }
    }

    /// The vendor is the distro even for a package from elsewhere, since trivy skips any other.
    fn purl(&self, name: &str, version: &str, architecture: &str) -> String {
        let distro = format!("{}-{}", self.id, self.version);
        let [vendor, name, version, architecture, distro] =
            [&*self.id, name, version, architecture, &distro].map(encode);
        format!("pkg:deb/{vendor}/{name}@{version}?arch={architecture}&distro={distro}")
    }
}

/// The qualifier of a package URL from which grype takes the source package.
fn upstream(Installed { name, version, source, .. }: &Installed) -> String {
    if source.version != *version {
        format!("&upstream={}", encode(&format!("{}@{}", source.name, source.version)))
    } else if source.name != *name {
        format!("&upstream={}", encode(&source.name))
    } else {
        String::new()
    }
}

/// The words from which trivy takes the source package.
fn built_from(Source { name, version }: &Source) -> String {
    format!("built package from: {name} {version}")
}
