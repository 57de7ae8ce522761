//! `sbom.spdx.json`: what is in an image, in SPDX 2.3.

use kbake_common::digest::Digest;
use kbake_common::reference::Reference;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Licences;
use crate::debian::Pinned;
use crate::formats::raw;
use crate::image_archive::{Archive, Named};
use crate::lock::Lock;
use crate::sandbox::PublicDigests;

const UNKNOWN: &str = "NOASSERTION";
const IMAGE: &str = "SPDXRef-Image";
/// The licence of Kubernetes, containerd, runc, the CNI plugins and crictl.
const APACHE: &str = "Apache-2.0";

struct Component<'a> {
    name: String,
    version: String,
    purpose: &'static str,
    purl: String,
    digest: Digest,
    licence: Option<&'a str>,
}

/// Builds the SBOM. `own_files` are the files that overlays and scripts wrote.
pub(super) fn document(
    lock: &Lock,
    disk: Digest,
    licences: &Licences,
    own_files: &PublicDigests,
) -> Value {
    let packages = lock.resolved.packages.packages().map(|it| package(lock, it, licences));
    let images = lock.images.iter().flat_map(|archive| {
        archive.images.iter().filter_map(move |image| container(archive, image))
    });
    let components: Vec<_> = packages.chain(programs(lock)).chain(images).collect();
    let ids: Vec<_> = (1..=components.len() + own_files.len())
        .map(|number| format!("SPDXRef-{number}"))
        .collect();

    let (distro, kubernetes) = (&lock.asked.distro, lock.kubernetes());
    let name = format!("{distro}-{kubernetes}-{}", lock.asked.architecture);
    let image = json!({
        "SPDXID": IMAGE,
        "name": name,
        "packageFileName": raw::FILE,
        "primaryPackagePurpose": "OPERATING_SYSTEM",
        "checksums": [checksum(disk)],
        "downloadLocation": UNKNOWN,
        "filesAnalyzed": false,
    });
    let relate = |from: &str, how: &str, to: &str| json!({ "spdxElementId": from, "relationshipType": how, "relatedSpdxElement": to });
    let mut relationships = vec![relate("SPDXRef-DOCUMENT", "DESCRIBES", IMAGE)];
    relationships.extend(ids.iter().map(|id| relate(IMAGE, "CONTAINS", id)));
    let unlisted = licences.unlisted.iter().map(|(id, words)| {
        let text = format!("See \"{words}\" in the package's /usr/share/doc/*/copyright.");
        json!({ "licenseId": id, "name": words, "extractedText": text })
    });
    let described = components.iter().zip(&ids).map(|(component, id)| component.describe(id));
    let files = own_files.iter().zip(&ids[components.len()..]);
    let files = files.map(|((path, digest), id)| own_file(id, path, *digest));
    json!({
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": name,
        "documentNamespace": format!("https://spdx.org/spdxdocs/kbake-{}", disk.hex()),
        "creationInfo": {
            "created": lock.time().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            "creators": [format!("Tool: kbake-{}", lock.kbake)],
        },
        "packages": std::iter::once(image).chain(described).chain(files).collect::<Vec<_>>(),
        "relationships": relationships,
        "hasExtractedLicensingInfos": unlisted.collect::<Vec<_>>(),
    })
}

impl Component<'_> {
    fn describe(&self, id: &str) -> Value {
        json!({
            "SPDXID": id,
            "name": self.name,
            "versionInfo": self.version,
            "primaryPackagePurpose": self.purpose,
            "checksums": [checksum(self.digest)],
            "licenseDeclared": self.licence.unwrap_or(UNKNOWN),
            "externalRefs": [{
                "referenceCategory": "PACKAGE-MANAGER",
                "referenceType": "purl",
                "referenceLocator": self.purl,
            }],
            // No URL is given, so that the SBOM is the same whichever mirror was used.
            "downloadLocation": UNKNOWN,
            "filesAnalyzed": false,
        })
    }
}

/// Lists a file as an SPDX package, because an entry under `files` would need a SHA-1.
///
/// A private file has no `digest`, as anyone could test guesses at its content against that.
fn own_file(id: &str, path: &str, digest: Option<Digest>) -> Value {
    let mut entry = json!({
        "SPDXID": id,
        "name": path,
        "primaryPackagePurpose": "FILE",
        "sourceInfo": "written by an overlay or a script",
        "downloadLocation": UNKNOWN,
        "filesAnalyzed": false,
    });
    if let Some(digest) = digest {
        entry["checksums"] = json!([checksum(digest)]);
    }
    entry
}

fn package<'a>(lock: &Lock, package: &Pinned, licences: &'a Licences) -> Component<'a> {
    let Pinned { name, version, architecture, archive, blob, .. } = package;
    let vendor = archive.as_deref().and_then(|it| it.split('-').next()).unwrap_or("local");
    let [vendor, encoded_name, encoded_version, distro] =
        [vendor, name, &version.to_string(), &lock.asked.distro].map(encode);
    Component {
        name: name.clone(),
        version: version.to_string(),
        purpose: "INSTALL",
        purl: format!(
            "pkg:deb/{vendor}/{encoded_name}@{encoded_version}?arch={architecture}&distro={distro}"
        ),
        digest: blob.digest,
        licence: licences.of(name),
    }
}

/// Kubernetes' programs and source, and those of the runtime that no package supplies.
fn programs(lock: &Lock) -> Vec<Component<'static>> {
    let component = |name: &str, version: &str, purpose, purl, digest| Component {
        name: name.to_owned(),
        version: version.to_owned(),
        purpose,
        purl,
        digest,
        licence: Some(APACHE),
    };
    let version = lock.kubernetes();
    let module = format!("pkg:golang/k8s.io/kubernetes@{}", encode(&version));
    let mut components = Vec::new();
    for (name, blob) in &lock.kubernetes.binaries {
        let purl = format!("{module}#cmd/{name}");
        components.push(component(name, &version, "APPLICATION", purl, blob.digest));
    }
    let source = lock.kubernetes.source;
    components
        .extend(source.map(|it| component("kubernetes", &version, "SOURCE", module, it.digest)));

    let runtime = &lock.resolved.runtime;
    for (path, blob) in &lock.programs.0 {
        let name = path.rsplit('/').next().unwrap_or(path);
        let (project, version) = runtime.supplier(path);
        let purl = format!("pkg:generic/{project}@{}#{}", encode(&version), encode(name));
        components.push(component(name, &version, "APPLICATION", purl, blob.digest));
    }
    components
}

fn container(archive: &Archive, image: &Named) -> Option<Component<'static>> {
    let reference: Reference = image.names.first()?.parse().ok()?;
    let place = format!("{}/{}", reference.registry(), reference.repository());
    let name = encode(reference.repository().rsplit('/').next()?);
    // A Docker archive has no manifest, and so no digest that a registry would know.
    let version = image.digest.map(|digest| format!("@{digest}")).unwrap_or_default();
    let tag = reference.tag().map(|tag| format!("&tag={tag}")).unwrap_or_default();
    Some(Component {
        purl: format!("pkg:oci/{name}{version}?repository_url={}{tag}", encode(&place)),
        name: place,
        version: reference.tag().map_or_else(|| reference.version(), str::to_owned),
        purpose: "CONTAINER",
        digest: image.digest.unwrap_or(archive.blob.digest),
        licence: None,
    })
}

fn checksum(digest: Digest) -> Value {
    json!({ "algorithm": "SHA256", "checksumValue": digest.hex() })
}

/// Percent-encodes one part of a package URL.
fn encode(text: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');
    utf8_percent_encode(text, ESCAPED).to_string()
}
