//! The documents of the OCI image format, and folders and archives that hold images.
//!
//! These types read what other tools wrote. Unlike `oci-distribution`'s, they check each digest,
//! which becomes a file name, and they accept the `null` that Go writes for an empty list.

mod archive;
mod layout;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Deserializer, Serialize};

pub use self::archive::DockerImage;
pub use self::layout::Layout;
use crate::digest::Digest;
use crate::reference::Reference;

/// The media type of an [`Index`].
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// The media type of a [`Manifest`].
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// The media type of an image's configuration.
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
/// The media type of a layer that is a plain tar.
pub const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
/// The media type of a layer that is a gzipped tar.
pub const LAYER_GZIP: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

/// Where containerd and Docker look for an image's name, and where skopeo and Podman do.
const NAME_ANNOTATIONS: [&str; 2] =
    ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

/// Points to a blob or a document by its digest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    /// What kind of content it is. Some tools leave it out for the blobs of an artifact.
    #[serde(default)]
    pub media_type: String,
    /// The content's digest.
    pub digest: Digest,
    /// The content's length.
    pub size: u64,
    /// Where a layer lives that registries do not hold, as in older Windows images.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    /// What an image in an index runs on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    /// Free-form labels.
    #[serde(
        default,
        deserialize_with = "null_as_empty",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    /// A descriptor with nothing but its required fields.
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        let (urls, platform, annotations) = Default::default();
        Self { media_type: media_type.to_owned(), digest, size, urls, platform, annotations }
    }

    /// Whether it is a layer that registries do not hold. Another blob with `urls` only has a second source.
    pub fn is_foreign(&self) -> bool {
        let may_stay_out = [".foreign.", ".nondistributable."];
        !self.urls.is_empty() && may_stay_out.iter().any(|kind| self.media_type.contains(kind))
    }

    /// The image's full name in a layout's index. `None` if it has no name, or only a bare tag.
    pub fn name(&self) -> Option<Reference> {
        let names = NAME_ANNOTATIONS.iter().filter_map(|key| self.annotations.get(*key));
        names.filter(|name| name.contains(['/', ':'])).find_map(|name| name.parse().ok())
    }

    /// The same entry, called `name`.
    pub fn named(mut self, name: &Reference) -> Self {
        self.annotations.extend(NAME_ANNOTATIONS.map(|key| (key.to_owned(), name.to_string())));
        self
    }
}

/// The operating system and processor that an image runs on, named as `GOOS` and `GOARCH` are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    /// Such as `amd64`.
    #[serde(default)]
    pub architecture: String,
    /// Such as `linux`.
    #[serde(default)]
    pub os: String,
    /// Such as `v7`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

impl Platform {
    /// Linux on `architecture`.
    pub fn linux(architecture: &str) -> Self {
        Self { architecture: architecture.to_owned(), os: "linux".to_owned(), variant: None }
    }
}

impl FromStr for Platform {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let is_word = |part: &&str| !part.is_empty() && part.chars().all(char::is_alphanumeric);
        match &Vec::from_iter(text.split('/'))[..] {
            parts @ [os, architecture, variant @ ..]
                if parts.len() <= 3 && parts.iter().all(is_word) =>
            {
                let variant = variant.first().map(|&it| it.to_owned());
                Ok(Self { architecture: (*architecture).into(), os: (*os).into(), variant })
            }
            _ => bail!("expected OS/ARCHITECTURE[/VARIANT], such as linux/amd64"),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{variant}"))
    }
}

/// One image for one platform.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    schema_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    media_type: Option<String>,
    /// The image's configuration.
    pub config: Descriptor,
    /// The layers, the lowest first.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub layers: Vec<Descriptor>,
}

impl Manifest {
    /// A manifest of the type [`MANIFEST`].
    pub fn new(config: Descriptor, layers: Vec<Descriptor>) -> Self {
        Self { schema_version: 2, media_type: Some(MANIFEST.to_owned()), config, layers }
    }

    /// The configuration and the layers that travel with the image.
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        [&self.config].into_iter().chain(&self.layers).filter(|blob| !blob.is_foreign())
    }
}

/// A list of images: one image for several platforms, or the contents of a layout.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Index {
    schema_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    media_type: Option<String>,
    /// Its manifests, or further indexes.
    #[serde(deserialize_with = "null_as_empty")]
    pub manifests: Vec<Descriptor>,
}

impl Index {
    /// An index of the type [`INDEX`].
    pub fn new(manifests: Vec<Descriptor>) -> Self {
        Self { schema_version: 2, media_type: Some(INDEX.to_owned()), manifests }
    }
}

/// What a name or an index can point to, in OCI's dialect or in Docker's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Document {
    /// An index, or Docker's manifest list.
    Index(Index),
    /// A manifest.
    Manifest(Manifest),
}

impl Document {
    /// Parses a manifest or an index. Its fields tell which, since the media type is optional.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let value: serde_json::Value =
            serde_json::from_slice(bytes).context("the manifest is not JSON")?;
        if value["schemaVersion"] == 1 {
            crate::fail!(
                "the image has a schema 1 manifest, which today's runtimes do not pull";
                "use a newer image, or convert this one with `skopeo copy --format v2s2`"
            );
        }
        let parsed = match (value.get("manifests"), value.get("config")) {
            (Some(_), None) => serde_json::from_value(value).map(Self::Index),
            (None, Some(_)) => serde_json::from_value(value).map(Self::Manifest),
            _ => bail!("the manifest describes neither an image nor an index"),
        };
        parsed.context("the manifest is malformed")
    }

    /// The media type that it declares, or else OCI's.
    pub fn media_type(&self) -> &str {
        match self {
            Self::Index(index) => index.media_type.as_deref().unwrap_or(INDEX),
            Self::Manifest(manifest) => manifest.media_type.as_deref().unwrap_or(MANIFEST),
        }
    }
}

fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_are_told_apart_by_their_content() {
        let config = Descriptor::new(CONFIG, Digest::of("{}"), 2);
        let manifest = Manifest::new(config, Vec::new());
        let parsed = Document::parse(&serde_json::to_vec(&manifest).unwrap()).unwrap();
        assert_eq!(parsed, Document::Manifest(manifest));
        let untyped = Document::parse(br#"{"schemaVersion":2,"manifests":[]}"#).unwrap();
        assert_eq!(untyped.media_type(), INDEX);

        let entry = format!(r#""mediaType":"a","digest":"{}","size":2"#, Digest::of("{}"));
        for by_go in [
            format!(r#"{{"schemaVersion":2,"config":{{{entry}}},"layers":null}}"#),
            format!(
                r#"{{"schemaVersion":2,"manifests":[{{{entry},"annotations":null,"platform":{{}}}}]}}"#
            ),
        ] {
            assert!(Document::parse(by_go.as_bytes()).is_ok(), "{by_go}");
        }

        for (text, cause) in [
            (r#"{"schemaVersion":1,"fsLayers":[]}"#, "schema 1"),
            (r#"{"schemaVersion":2,"manifests":[],"config":{}}"#, "neither"),
            ("<html>", "not JSON"),
        ] {
            assert!(Document::parse(text.as_bytes()).unwrap_err().to_string().contains(cause));
        }
    }
}
