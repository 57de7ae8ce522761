//! The disk stage: a boot loader in the tree, and the tree in a GPT disk that is a plain file.

mod boot;
mod layout;
mod root;
pub(crate) mod tools;

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kbake_common::fail;
use kbake_common::size::{MIB, Size};
use kbake_common::task::blocking;

pub(crate) use self::boot::BootLoader;
use self::boot::EFI_FILES;
pub(crate) use self::layout::{Ids, Layout, check_size};
use self::root::RootFileSystem;
use self::tools::{DISK, TREE};
use crate::formats::raw::SECTOR;
use crate::lock::DiskSize;
use crate::recipe::Recipe;
use crate::sandbox::{Entry, Kind, Root};
use crate::setting_names::OUTPUT;
use crate::{ext4, host};

pub(crate) struct Disk<'a> {
    pub(crate) tools: &'a Root,
    pub(crate) size: DiskSize,
    pub(crate) ids: &'a Ids,
    pub(crate) recipe: &'a Recipe,
    pub(crate) boot_loader: &'a BootLoader,
    pub(crate) time: Timestamp,
    /// The files that are not in the tree. There are none unless [`ext4::can_fill`] holds.
    pub(crate) grafts: &'a [ext4::Graft],
}

impl Disk<'_> {
    /// Writes `tree` to a new sparse file.
    pub(crate) async fn write(&self, tree: &Root, path: &Path) -> Result<Layout> {
        let tools = self.tools;
        // kbake's ext4 writer limits each file's time as it copies it. mke2fs does not, so do it
        // first.
        if !ext4::can_fill(&self.recipe.ext4_features) {
            tree.clamp_times(self.time).await?;
        }
        tree.place(vec![Entry { mode: Some(0o700), ..Entry::new("/lost+found", Kind::Folder) }])
            .await?;
        tools.mount_tree(tree, TREE).await?;
        let usage = tools.measure(TREE, self.grafts).await?;
        let layout = Layout::new(self.size, usage)?;
        check_free_space(path.parent().context("the disk has no folder")?, usage.bytes)?;

        let mut file = fs_err::File::create(path)?;
        file.set_len(layout.size)?;
        layout.write_table(&mut file, self.ids)?;
        self.boot_loader.write_for_bios(&file, &layout)?;
        tools.mount_file(&std::path::absolute(path)?, DISK).await?;
        // mke2fs and mkfs.fat each sync the whole disk file, so they run before most of the data is
        // written.
        tools.mount_folder_of(tree, EFI_FILES).await?;
        self.write_efi(&layout).await?;
        let root = self.root(&layout);
        tokio::select! {
            written = root.write() => written?,
            Err(error) = keep_flushing(file) => return Err(error),
        }
        Ok(layout)
    }

    /// Checks what [`Disk::write`] has written, and returns the byte ranges that are in use.
    pub(crate) async fn check(&self, layout: &Layout) -> Result<Vec<Range<u64>>> {
        self.root(layout).check().await
    }

    fn root<'a>(&'a self, layout: &'a Layout) -> RootFileSystem<'a> {
        let Self { tools, ids, time, grafts, .. } = *self;
        RootFileSystem { tools, layout, ids, features: &self.recipe.ext4_features, time, grafts }
    }

    async fn write_efi(&self, layout: &Layout) -> Result<()> {
        let tools = self.tools;
        let Range { start, end } = layout.efi;
        let (sector, kibibytes) =
            ((start / SECTOR).to_string(), ((end - start) / 1024).to_string());
        let serial = format!("{:08X}", self.ids.efi_serial);
        let command = [
            // `--invariant` fixes the label's date. It also resets the serial number, so it comes
            // before `-i`.
            &["mkfs.fat", "--invariant", "-i", &serial, "-F", "16", "-n", "EFI", "--mbr=n"][..],
            // Without these, the geometry would depend on the size of the whole disk.
            &["-s", "4", "-g", "64/32", "-h", &sector, "--offset", &sector, DISK, &kibibytes],
        ];
        tools.run(&command.concat()).await?;
        tools
            .run(&[
                "mcopy",
                "-s",
                "-i",
                &format!("{DISK}@@{start}"),
                &format!("{EFI_FILES}/EFI"),
                "::",
            ])
            .await
    }
}

/// Flushes `file` until this future is dropped, so that the sync at the end of the bake has little
/// to do.
async fn keep_flushing(mut file: fs_err::File) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_millis(20)).await;
        file = blocking(move || Ok(file.sync_data().map(|()| file)?)).await?;
    }
}

/// Fails early if a disk with `content` bytes of files cannot be written to `folder`.
pub(crate) fn check_free_space(folder: &Path, content: u64) -> Result<()> {
    let (needed, free) = (content + 16 * MIB, host::free_space(folder)?);
    if free < needed {
        fail!(
            "the disk that holds the output has {} free, and the image needs {}", Size(free), Size(needed);
            "free some space, or name another place with {OUTPUT}"
        );
    }
    Ok(())
}
