//! The disk stage: a boot loader in the tree, and the tree in a GPT disk that is a plain file.

mod boot;
mod layout;
pub(crate) mod tools;
mod used;

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::size::{MIB, Size};
use kbake_common::task::blocking;

pub(crate) use self::boot::BootLoader;
pub(crate) use self::layout::{Ids, Layout};
use crate::formats::raw::SECTOR;
use crate::host;
use crate::recipe::Recipe;
use crate::sandbox::{Entry, Root};
use crate::setting_names::{OUTPUT, SIZE};

/// Where the tools see the disk and the image's tree.
const DISK: &str = "/disk.raw";
const TREE: &str = "/image";
const BLOCK: u64 = 4096;

pub(crate) struct Disk<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) ids: &'a Ids,
    pub(crate) recipe: &'a Recipe,
    pub(crate) boot_loader: &'a BootLoader,
}

impl Disk<'_> {
    /// Writes `tree` to a new sparse file, and returns the byte ranges that are in use.
    pub(crate) async fn write(
        &self,
        tools: &Root,
        tree: &Root,
        path: &Path,
    ) -> Result<Vec<Range<u64>>> {
        let content = tree.usage().await?;
        self.layout.check_room(content)?;
        check_free_space(path.parent().context("the disk has no folder")?, content)?;

        let mut file = fs_err::File::create(path)?;
        file.set_len(self.layout.size)?;
        self.layout.write_table(&mut file, self.ids)?;
        self.boot_loader.write_for_bios(&file, self.layout)?;
        tools.mount_file(&std::path::absolute(path)?, DISK).await?;
        tools.mount_tree(tree, TREE).await?;
        tokio::select! {
            written = try_join(self.write_root(tools), self.write_efi(tools)) => written.map(drop)?,
            Err(error) = keep_flushing(file) => return Err(error),
        }

        // dumpe2fs takes a name with `=` in it for a label, unless there is such a file.
        let partition = format!("{DISK}?offset={}", self.layout.root.start);
        tools.place(vec![Entry::file(&partition, "")]).await?;
        let listing = tools.output(&["dumpe2fs", &partition]).await?;
        used::ranges(&listing, self.layout, BLOCK)
    }

    async fn write_root(&self, tools: &Root) -> Result<()> {
        let Range { start, end } = self.layout.root;
        // The file is new and reads as zeros, so mke2fs need not write any.
        let extended = format!(
            "offset={start},hash_seed={},assume_storage_prezeroed=1,nodiscard",
            self.ids.hash_seed
        );
        let [uuid, block, blocks] =
            [self.ids.root.to_string(), BLOCK.to_string(), ((end - start) / BLOCK).to_string()];
        let command = [
            &["mke2fs", "-q", "-F", "-t", "ext4", "-T", "default", "-L", "root", "-m", "1"][..],
            &["-b", &block, "-O", &self.recipe.ext4_features, "-U", &uuid, "-E", &extended],
            &["-d", TREE, DISK, &blocks],
        ];
        tools.run(&command.concat()).await.context("cannot make the root file system").map_err(
            |error| {
                let too_small = format!("{error:#}").contains("Could not allocate");
                if too_small {
                    error.hint(format!("the disk is too small; raise {SIZE}"))
                } else {
                    error
                }
            },
        )
    }

    async fn write_efi(&self, tools: &Root) -> Result<()> {
        let Range { start, end } = self.layout.efi;
        let loader = format!("/efi/EFI/BOOT/{}", self.recipe.architecture.efi_loader());
        tools.place(vec![Entry::file(loader, self.boot_loader.efi.clone())]).await?;
        let (sector, kibibytes) =
            ((start / SECTOR).to_string(), ((end - start) / 1024).to_string());
        let serial = format!("{:08X}", self.ids.efi_serial);
        let command = [
            // --invariant fixes the label's date. It also sets the serial, so comes before that.
            &["mkfs.fat", "--invariant", "-i", &serial, "-F", "16", "-n", "EFI", "--mbr=n"][..],
            // Else the geometry would follow from the whole disk's size.
            &["-s", "4", "-g", "64/32", "-h", &sector, "--offset", &sector, DISK, &kibibytes],
        ];
        tools.run(&command.concat()).await?;
        tools.run(&["mcopy", "-s", "-i", &format!("{DISK}@@{start}"), "/efi/EFI", "::"]).await
    }
}

/// mke2fs ends by waiting for all that it wrote, so the host's disk is set to work early.
async fn keep_flushing(mut file: fs_err::File) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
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
