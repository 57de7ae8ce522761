//! The inputs of the node stage: everything that goes into a node besides its packages.

use kbake_common::reference::Reference;

use super::Extras;
use crate::kubernetes::runtime::Runtime;
use crate::kubernetes::upstream::Programs;
use crate::kubernetes::{Documents, Release};
use crate::lock::AptSource;
use crate::recipe::Recipe;

pub(crate) struct Parts<'a> {
    pub(crate) recipe: &'a Recipe,
    pub(crate) release: &'a Release,
    pub(crate) documents: &'a Documents,
    pub(crate) pause_image: &'a Reference,
    pub(crate) runtime: &'a Runtime,
    pub(crate) programs: &'a Programs,
    pub(crate) apt_sources: &'a [AptSource],
    pub(crate) extras: &'a Extras,
}
