//! Writes an SPDX 2.3 document.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kbake_common::digest::Digest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const UNKNOWN: &str = "NOASSERTION";
/// The id of the package that the document describes.
pub(super) const IMAGE: &str = "SPDXRef-Image";

/// What SPDX calls a package: any piece of software, and the image itself.
#[derive(Default)]
pub(super) struct Package {
    pub(super) name: String,
    pub(super) version: Option<String>,
    /// One of SPDX's values for `primaryPackagePurpose`.
    pub(super) purpose: &'static str,
    pub(super) purl: Option<String>,
    /// Its name in the NVD, for software that scanners look up there.
    pub(super) cpe: Option<String>,
    pub(super) digest: Option<Digest>,
    pub(super) licence: Option<String>,
    pub(super) source_info: Option<String>,
    pub(super) file_name: Option<&'static str>,
}

impl Package {
    pub(super) fn new(name: &str, version: &str, purpose: &'static str) -> Self {
        Self {
            name: name.to_owned(),
            version: Some(version.to_owned()),
            purpose,
            ..Self::default()
        }
    }

    fn render(self, id: &str) -> Value {
        let reference = |category, kind, locator: Option<String>| {
            let locator = locator?;
            Some(
                json!({ "referenceCategory": category, "referenceType": kind, "referenceLocator": locator }),
            )
        };
        let references = [
            reference("PACKAGE-MANAGER", "purl", self.purl),
            reference("SECURITY", "cpe23Type", self.cpe),
        ];
        let references = Vec::from_iter(references.into_iter().flatten());
        let checksum = |it: Digest| json!([{ "algorithm": "SHA256", "checksumValue": it.hex() }]);
        let fields = [
            ("SPDXID", json!(id)),
            ("name", json!(self.name)),
            ("versionInfo", json!(self.version)),
            ("packageFileName", json!(self.file_name)),
            ("primaryPackagePurpose", json!(self.purpose)),
            ("checksums", json!(self.digest.map(checksum))),
            ("licenseDeclared", json!(self.licence.as_deref().unwrap_or(UNKNOWN))),
            ("sourceInfo", json!(self.source_info)),
            ("externalRefs", json!((!references.is_empty()).then_some(references))),
            // No URL is given, so that the SBOM is the same whichever mirror was used.
            ("downloadLocation", json!(UNKNOWN)),
            ("filesAnalyzed", json!(false)),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }
}

pub(super) struct Document {
    name: String,
    image_digest: Digest,
    packages: Vec<Value>,
    relationships: Vec<Value>,
}

impl Document {
    /// A document about `image`, whose content has `digest`.
    pub(super) fn new(image: Package, digest: Digest) -> Self {
        let mut document = Self {
            name: image.name.clone(),
            image_digest: digest,
            packages: vec![Package { digest: Some(digest), ..image }.render(IMAGE)],
            relationships: Vec::new(),
        };
        document.relate("SPDXRef-DOCUMENT", "DESCRIBES", IMAGE);
        document
    }

    /// Adds `package`, and returns its id.
    pub(super) fn add(&mut self, package: Package) -> String {
        // trivy knows the distro only by this start of its id.
        let kind = if package.purpose == "OPERATING_SYSTEM" { "OperatingSystem-" } else { "" };
        let id = format!("SPDXRef-{kind}{}", self.packages.len());
        self.packages.push(package.render(&id));
        id
    }

    /// Adds `package` as a part of the package with the id `parent`, and returns its id.
    pub(super) fn add_to(&mut self, parent: &str, package: Package) -> String {
        let id = self.add(package);
        self.relate(parent, "CONTAINS", &id);
        id
    }

    pub(super) fn relate(&mut self, from: &str, how: &str, to: &str) {
        let relationship =
            json!({ "spdxElementId": from, "relationshipType": how, "relatedSpdxElement": to });
        self.relationships.push(relationship);
    }

    /// `unlisted_licences` has the words for each licence name that is not on SPDX's list.
    pub(super) fn render(
        self,
        created: Timestamp,
        unlisted_licences: &BTreeMap<String, String>,
    ) -> Value {
        let unlisted = unlisted_licences.iter().map(|(id, words)| {
            let text = format!("See \"{words}\" in the package's /usr/share/doc/*/copyright.");
            json!({ "licenseId": id, "name": words, "extractedText": text })
        });
        let namespace = format!("https://spdx.org/spdxdocs/kbake-{}", self.image_digest.hex());
        json!({
            "spdxVersion": "SPDX-2.3",
            "dataLicense": "CC0-1.0",
            "SPDXID": "SPDXRef-DOCUMENT",
            "name": self.name,
            "documentNamespace": namespace,
            "creationInfo": {
                "created": created.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
                "creators": [concat!("Tool: kbake-", env!("CARGO_PKG_VERSION"))],
            },
            "packages": self.packages,
            "relationships": self.relationships,
            "hasExtractedLicensingInfos": unlisted.collect::<Vec<_>>(),
        })
    }
}

/// Percent-encodes one part of a package URL.
pub(super) fn encode(text: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Escapes a version for a CPE name.
pub(super) fn cpe_version(version: &str) -> String {
    let escape = |c: char| {
        let is_plain = c.is_ascii_alphanumeric() || "._-".contains(c);
        if is_plain { c.to_string() } else { format!("\\{c}") }
    };
    version.chars().map(escape).collect()
}
