//! Attaches a small file, such as a signature, to an image in its registry, and reads such files.

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::oci::{self, Document, Layout};
use kbake_common::reference::Reference;
use kbake_common::scratch::Scratch;
use serde_json::{Value, json};

use super::copier::Copier;
use super::location::Location;
use super::referrers::{self, Referrers, tag_for};
use super::route::Route;
use crate::registry::{Intent, Registries};

/// The media type of the configuration of an artifact that needs none.
const EMPTY: &str = "application/vnd.oci.empty.v1+json";

impl Registries {
    /// Pushes `content` as an OCI referrer of `image`. The image's other referrers are kept.
    pub async fn attach(
        &self,
        image: &Reference,
        media_type: &str,
        content: &[u8],
        annotations: Value,
    ) -> Result<()> {
        let target = self.location(image, Intent::Push);
        let subject = target.read_named(image).await?;
        let subject = target.load_below(subject, None).await?;

        // Put the referrer in an archive and copy it from there, as a mirror would. That serves
        // both the registries that list referrers themselves and those that need a tag.
        let folder = Scratch::new()?;
        let layout = Layout::create(&folder.path().join("layout"))?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": oci::MANIFEST,
            "artifactType": media_type,
            "config": layout.add(EMPTY, &b"{}"[..])?,
            "layers": [layout.add(media_type, content)?],
            "subject": subject.descriptor,
            "annotations": annotations,
        });
        let mut entry = json!(layout.add_json(oci::MANIFEST, &manifest)?);
        entry["artifactType"] = json!(media_type);
        entry["annotations"] = annotations;
        let list = json!({ "schemaVersion": 2, "mediaType": oci::INDEX, "manifests": [entry] });
        let list_name = image.with_only_tag(&tag_for(subject.descriptor.digest));
        layout.set_name(&list_name, &layout.add_json(oci::INDEX, &list)?)?;

        let (source, transfers) = (&Location::archive(&layout)?, &self.transfers);
        let route = &Route { source: image.clone(), destination: image.clone() };
        let referrers = Referrers { transfers, route, source, target: &target, force: false };
        let deliveries = referrers.missing(&subject).await?;
        let copies = deliveries.iter().map(|delivery| (&delivery.image, &target));
        let copier = Copier::new(transfers, "Attaching", copies);
        for delivery in &deliveries {
            copier.deliver(source, delivery, &target).await?;
        }
        Ok(())
    }

    /// The content of each file of `media_type` that is attached to `image`, whose digest is `subject`.
    pub(crate) async fn attachments(
        &self,
        image: &Reference,
        subject: Digest,
        media_type: &str,
    ) -> Result<Vec<Vec<u8>>> {
        let source = self.location(image, Intent::Pull);
        let mut files = Vec::new();
        // Look into every referrer, since cosign lists its own under the wrong artifact type.
        for entry in referrers::list(&source, image, subject).await?.entries {
            let referrer = source.read(entry.digest.parse()?).await?;
            let Ok(Document::Manifest(manifest)) = Document::parse(&referrer) else { continue };
            for layer in manifest.layers.iter().filter(|layer| layer.media_type == media_type) {
                files.push(source.read_small_blob(&self.transfers, layer).await?);
            }
        }
        Ok(files)
    }
}
