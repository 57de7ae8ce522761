//! Where in OpenStack images go, and what they are like.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kbake_common::reject;

use crate::setting_names::{SHARE, VISIBILITY};
use crate::wait::USUAL_LIMIT;

/// Glance's limit on a name, a tag and a property's key.
const LONGEST: usize = 255;
/// What Glance keeps beside the properties, and a property of that name would overwrite.
const ATTRIBUTES: &str = "checksum container_format created_at direct_url disk_format file id locations min_disk \
    min_ram name os_hash_algo os_hash_value os_hidden owner protected schema self size status stores tags updated_at \
    virtual_size visibility";

/// A project's images in OpenStack.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OpenStack {
    /// Its name in `clouds.yaml`, in place of `OS_CLOUD`.
    pub cloud: Option<String>,
    /// In place of the one that the credentials name.
    pub regions: Vec<String>,
    /// In place of the name that follows from the image.
    pub name: Option<String>,
    /// Whether the disk is raw, as Ceph wants it, and not a qcow2.
    pub raw: bool,
    /// For Glance to keep with the image, such as `hw_disk_bus`.
    pub properties: BTreeMap<String, String>,
    /// Who may use the image.
    pub visibility: Option<Visibility>,
    /// The ids of projects that may. They make it [`Visibility::Shared`].
    pub share: Vec<String>,
    /// The tag that is moved to the image.
    pub pointer: Option<String>,
    /// The name or id of the trial's flavor, in place of the smallest that will do.
    pub flavor: Option<String>,
    /// The name or id of the trial's network, where the project has several.
    pub network: Option<String>,
    /// The limit on waiting for the cloud to finish one thing.
    pub wait: Duration,
}

/// Who may use an image beside its own project, from the fewest to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Visibility {
    /// The projects that it is shared with.
    Shared,
    /// Every project that asks for it.
    Community,
    /// Every project. Only an administrator may choose this.
    Public,
}

impl Visibility {
    pub(super) const ALL: [Self; 3] = [Self::Shared, Self::Community, Self::Public];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::Community => "community",
            Self::Public => "public",
        }
    }
}

impl Default for OpenStack {
    fn default() -> Self {
        Self {
            cloud: None,
            regions: Vec::new(),
            name: None,
            raw: false,
            properties: BTreeMap::new(),
            visibility: None,
            share: Vec::new(),
            pointer: None,
            flavor: None,
            network: None,
            wait: USUAL_LIMIT,
        }
    }
}

impl OpenStack {
    /// Checks the settings alone, with no credentials and no network.
    pub fn validate(&self) -> Result<()> {
        // Glance keeps them in columns that cannot hold a character of four bytes.
        let is_legal = |it: char| !it.is_control() && it.len_utf8() < 4;
        let is_name = |it: &str| {
            (1..=LONGEST).contains(&it.chars().count())
                && it.chars().all(is_legal)
                && it.trim() == it
        };
        if let Some(name) = self
            .name
            .iter()
            .chain(&self.pointer)
            .chain(self.properties.keys())
            .find(|it| !is_name(it))
        {
            reject!("Glance cannot keep the name {name:?}"; "use 1 to {LONGEST} ordinary characters, with no space at either end");
        }
        if let Some(tag) =
            self.pointer.as_ref().filter(|it| it.contains('/') || matches!(&***it, "." | ".."))
        {
            reject!("Glance cannot be asked for the tag {tag:?}"; "use a dash in place of a slash");
        }
        let is_reserved =
            |key: &&String| key.starts_with("kbake") || ATTRIBUTES.split(' ').any(|it| it == *key);
        if let Some(key) = self.properties.keys().find(is_reserved) {
            reject!("{key:?} is Glance's or kbake's own, and no property"; "leave it out");
        }
        // Glance would take a project's name too, and share the image with nobody.
        let is_id =
            |it: &str| it.len() >= 32 && it.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
        if let Some(project) = self.share.iter().find(|it| !is_id(it)) {
            reject!("{project:?} is not a project's id"; "`openstack project show` gives it");
        }
        if !self.share.is_empty() && self.visibility > Some(Visibility::Shared) {
            reject!("an image that every project may use has no list of projects"; "leave out {SHARE} or {VISIBILITY}");
        }
        Ok(())
    }
}
