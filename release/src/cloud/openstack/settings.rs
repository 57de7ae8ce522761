//! The user's settings for OpenStack, and the checks of them that need no network.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kbake_common::reject;
use serde::{Deserialize, Serialize};

use crate::setting_names::{SHARE, VISIBILITY};

/// Glance's limit on a name, a tag and a property's key.
pub(super) const LONGEST_NAME: usize = 255;
/// Glance's own attributes of an image. A property with one of these names would overwrite it.
const ATTRIBUTES: &str = "checksum container_format created_at direct_url disk_format file id locations min_disk \
    min_ram name os_hash_algo os_hash_value os_hidden owner protected schema self size status stores tags updated_at \
    virtual_size visibility";

/// The settings for one project in OpenStack.
#[derive(Debug, Clone)]
pub struct OpenStack {
    /// The cloud's name in `clouds.yaml`. The default is `OS_CLOUD`.
    pub cloud: Option<String>,
    /// The regions to work in. The default is the one that the credentials name.
    pub regions: Vec<String>,
    /// The image's name. The default is derived from the image.
    pub name: Option<String>,
    /// Uploads a raw disk, which Ceph can clone, instead of a qcow2.
    pub raw: bool,
    /// The user's properties for the image, such as `hw_disk_bus`.
    pub properties: BTreeMap<String, String>,
    /// Who may use the image.
    pub visibility: Option<Visibility>,
    /// The ids of projects that may use the image. Giving any implies [`Visibility::Shared`].
    pub share: Vec<String>,
    /// The tag that is moved to the image.
    pub pointer: Option<String>,
    /// The name or id of the trial's flavor. The default is the smallest that fits the image.
    pub flavor: Option<String>,
    /// The name or id of the trial's network. The default is the project's only one.
    pub network: Option<String>,
    /// The longest wait for one operation of the cloud.
    pub wait: Duration,
}

/// Who may use an image, from the fewest projects to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    /// Only the project that owns the image.
    Private,
    /// Also the projects that are members of the image.
    Shared,
    /// Every project, though the image is not in their default lists.
    Community,
    /// Every project. Only an administrator may choose this.
    Public,
}

impl OpenStack {
    /// Checks the settings without using credentials or the network.
    pub fn validate(&self) -> Result<()> {
        let mut names = self.name.iter().chain(&self.pointer).chain(self.properties.keys());
        if let Some(name) = names.find(|name| !is_name(name)) {
            reject!("Glance does not accept the name {name:?}";
                "use 1 to {LONGEST_NAME} ordinary characters, with no space at either end");
        }
        if let Some(tag) = &self.pointer
            && (tag.contains('/') || tag == "." || tag == "..")
        {
            reject!("the tag {tag:?} cannot be a part of Glance's URLs"; "use a name without a slash, other than . and ..");
        }
        for key in self.properties.keys() {
            if key.starts_with("kbake") || ATTRIBUTES.split(' ').any(|name| name == key) {
                reject!("{key:?} is no property that you can set: Glance or kbake reserves that name"; "leave it out");
            }
        }
        // Glance would accept a project's name too, and then share the image with nobody.
        if let Some(project) = self.share.iter().find(|project| !is_project_id(project)) {
            reject!("{project:?} is not a project's id"; "`openstack project show` prints the id");
        }
        if !self.share.is_empty() && self.visibility > Some(Visibility::Shared) {
            reject!("an image that every project may use cannot also be shared with single projects";
                "leave out {SHARE} or {VISIBILITY}");
        }
        Ok(())
    }
}

fn is_name(text: &str) -> bool {
    // Glance's database columns cannot hold a character that takes four bytes in UTF-8.
    let is_storable = |character: char| !character.is_control() && character.len_utf8() < 4;
    (1..=LONGEST_NAME).contains(&text.chars().count())
        && text.chars().all(is_storable)
        && text.trim() == text
}

fn is_project_id(text: &str) -> bool {
    text.len() >= 32 && text.chars().all(|digit| digit.is_ascii_hexdigit() || digit == '-')
}
