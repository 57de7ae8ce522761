//! Turns all the overlays into the entries that go into the image.

use std::path::Path;

use anyhow::Result;
use kbake_common::progress::Progress;

use super::containerd::{self, DropIns};
use super::overlay::Overlay;
use super::template::Renderer;
use super::{Parts, own_values, values};
use crate::recipe::Engine;
use crate::sandbox::{Entry, Kind};

pub(super) struct Rendered {
    /// The entries of all overlays. A later entry replaces an earlier one with the same path.
    pub(super) entries: Vec<Entry>,
    /// The index in `entries` at which the user's overlays begin.
    pub(super) first_user_entry: usize,
    /// What `entries` would be if the user had given no overlay.
    pub(super) built_in: Vec<Entry>,
    /// containerd's `config.toml` before any overlay of the user's. Docker has none.
    pub(super) stock_config: Option<Vec<u8>>,
}

impl Rendered {
    pub(super) fn new(parts: &Parts, progress: &dyn Progress) -> Result<Self> {
        let newest_version = newest_version(parts);
        let (mut entries, mut first_user_entry) = render(parts, newest_version)?;
        let built_in = parts.extras.overlays.iter().filter(|overlay| overlay.is_built_in);
        let built_in = render_each(built_in, parts, newest_version)?;
        if parts.runtime.engine != Engine::Containerd {
            return Ok(Self { entries, first_user_entry, built_in, stock_config: None });
        }
        let drop_ins = DropIns::read(&entries, progress)?;
        if let Some(version) = drop_ins.version_limit().filter(|&limit| limit < newest_version) {
            (entries, first_user_entry) = render(parts, version)?;
        }
        let stock = entries.iter().find(|entry| entry.path == Path::new(containerd::CONFIG));
        let stock_config = match stock.map(|entry| &entry.kind) {
            Some(Kind::File(content)) => Some(content.bytes()?),
            _ => None,
        };
        containerd::merge(&mut entries, &drop_ins)?;
        Ok(Self { entries, first_user_entry, built_in, stock_config })
    }
}

/// The newest version of the `config.toml` format that the image's containerd reads. containerd
/// refuses a drop-in of a newer version than that file's, and NVIDIA's toolkit writes the newest.
fn newest_version(parts: &Parts) -> u8 {
    match (parts.runtime.version.major, parts.runtime.version.minor) {
        (..2, _) => 2,
        (2, ..3) => 3,
        _ => 4,
    }
}

/// The entries of all overlays, and the index at which those of the user's begin.
fn render(parts: &Parts, config_version: u8) -> Result<(Vec<Entry>, usize)> {
    let overlays = &parts.extras.overlays;
    let (built_in, rest) =
        overlays.split_at(overlays.iter().take_while(|it| it.is_built_in).count());
    let mut entries = render_each(built_in.iter(), parts, config_version)?;
    let first_user_entry = entries.len();
    entries.extend(render_each(rest.iter(), parts, config_version)?);
    Ok((entries, first_user_entry))
}

fn render_each<'a>(
    overlays: impl Iterator<Item = &'a Overlay>,
    parts: &Parts,
    config_version: u8,
) -> Result<Vec<Entry>> {
    let values = own_values::add(&parts.extras.values, values::of(parts, config_version))?;
    let renderer = Renderer::new(&values)?;
    let render = |overlay: &Overlay| overlay.render(&renderer);
    Ok(overlays.map(render).collect::<Result<Vec<_>>>()?.concat())
}
