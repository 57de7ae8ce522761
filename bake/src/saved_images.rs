//! Unpacks the one file that `docker save`, `crane pull` or skopeo writes into an OCI layout.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::oci::{self, Descriptor, DockerImage, Index, Layout, Manifest};
use kbake_common::{reject, small_file};
use serde::de::DeserializeOwned;

use crate::unpack::compression::{GZIP_MAGIC, decompress};
use crate::unpack::tarball;

/// Adds the named images of the tarball at `path` to `layout`.
///
/// Docker's own format has no manifests, so its images get new ones, and with them new digests.
pub fn unpack_images(path: &Path, layout: &Layout) -> Result<()> {
    unpack(path, layout).with_context(|| format!("cannot read the images in {}", path.display()))
}

pub(crate) fn unpack(path: &Path, layout: &Layout) -> Result<()> {
    let files = TarFiles::store(path, layout)?;
    if let Some(index) = files.json::<Index>("index.json")? {
        for image in index.manifests {
            image.name().map_or(Ok(()), |name| layout.set_name(&name, &image))?;
        }
    }
    if layout.images()?.is_empty() {
        for image in files.json::<Vec<DockerImage>>("manifest.json")?.unwrap_or_default() {
            files.add_docker_image(&image)?;
        }
    }
    if layout.images()?.is_empty() {
        reject!("it has no image with a name";
            "save it by name, as `docker save NAME:TAG` or `crane pull NAME:TAG FILE` does");
    }
    Ok(())
}

/// The files of a tarball, each stored as a blob of `layout`.
struct TarFiles<'a> {
    layout: &'a Layout,
    by_name: HashMap<String, Descriptor>,
}

impl<'a> TarFiles<'a> {
    fn store(path: &Path, layout: &'a Layout) -> Result<Self> {
        let mut by_name = HashMap::new();
        tarball::each_file(path, |name, file| {
            by_name.insert(tarball::names(name).join("/"), layout.add(oci::LAYER, file)?);
            Ok(())
        })?;
        // Docker writes a layer that it has written already as a link to `../ID/layer.tar`.
        for entry in tar::Archive::new(decompress(fs_err::File::open(path)?)?).entries()? {
            let entry = entry?;
            let Some(target) = entry.link_name()? else { continue };
            let target = tarball::names(target.strip_prefix("..").unwrap_or(&target)).join("/");
            if let Some(blob) = by_name.get(&target).cloned() {
                by_name.insert(tarball::names(&entry.path()?).join("/"), blob);
            }
        }
        Ok(Self { layout, by_name })
    }

    fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(blob) = self.by_name.get(name) else { return Ok(None) };
        let bytes = small_file::read(&self.layout.blob_path(blob.digest))?;
        serde_json::from_slice(&bytes).with_context(|| format!("its {name} is damaged")).invalid()
    }

    fn blob(&self, name: &str) -> Result<Descriptor> {
        let found = self.by_name.get(&tarball::names(Path::new(name)).join("/")).cloned();
        found.with_context(|| format!("it lacks {name}")).hint("save it again").invalid()
    }

    fn layer(&self, name: &str) -> Result<Descriptor> {
        let (blob, mut start) = (self.blob(name)?, Vec::new());
        fs_err::File::open(self.layout.blob_path(blob.digest))?.take(4).read_to_end(&mut start)?;
        let media_type = match start[..] {
            _ if start.starts_with(&GZIP_MAGIC) => oci::LAYER_GZIP.to_owned(),
            [0x28, 0xb5, 0x2f, 0xfd] => format!("{}+zstd", oci::LAYER),
            _ => oci::LAYER.to_owned(),
        };
        Ok(Descriptor { media_type, ..blob })
    }

    fn add_docker_image(&self, image: &DockerImage) -> Result<()> {
        let config = Descriptor { media_type: oci::CONFIG.into(), ..self.blob(&image.config)? };
        let layers = image.layers.iter().map(|name| self.layer(name)).collect::<Result<_>>()?;
        let manifest = self.layout.add_json(oci::MANIFEST, &Manifest::new(config, layers))?;
        let mut names = image.repo_tags.iter().flatten();
        names.try_for_each(|name| self.layout.set_name(&name.parse()?, &manifest))
    }
}
