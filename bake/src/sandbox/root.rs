//! One tree in the sandbox, and all that the stages can do to it.

use std::collections::BTreeSet;
use std::io::PipeReader;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::protocol::{BindMount, Call, PublicDigests, Secret, Stamps};
use super::{Entry, Sandbox};
use crate::cache::Blob;
use crate::software::Software;
use crate::{ext4, host};

/// A root file system with its own `/dev`, `/proc`, `/run` and `/tmp`, none of which is part of it.
#[derive(Clone)]
pub(crate) struct Root {
    sandbox: Sandbox,
    path: PathBuf,
    capacity: u64,
    variables: Vec<(String, String)>,
}

impl Sandbox {
    /// A new, empty tree that can hold `capacity` bytes.
    pub(crate) async fn root(&self, name: &str, capacity: u64) -> Result<Root> {
        let path = self.path_of(name);
        let root = Root { sandbox: self.clone(), path, capacity, variables: Vec::new() };
        root.clear().await.map(|()| root)
    }
}

impl Root {
    /// Sets `SOURCE_DATE_EPOCH` to `time` for the commands that run in this tree.
    pub(crate) fn at(self, time: Timestamp) -> Self {
        self.with_variable("SOURCE_DATE_EPOCH", time.as_second().to_string())
    }

    /// Sets an environment variable for the commands that run in this tree.
    pub(crate) fn with_variable(mut self, name: &str, value: impl Into<String>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Removes everything from the tree.
    pub(crate) async fn clear(&self) -> Result<()> {
        self.call(Call::Create { capacity: self.capacity }).await
    }

    pub(crate) async fn place(&self, entries: Vec<Entry>) -> Result<()> {
        self.call(Call::Place { entries }).await
    }

    /// Copies the host's package `deb` to `path` and decompresses its members, so that dpkg need
    /// not.
    pub(crate) async fn inflate(&self, deb: PathBuf, path: &str) -> Result<()> {
        self.call(Call::Inflate { deb, path: path.into() }).await
    }

    /// Extracts the files of the package at `deb` in the tree, and runs none of its scripts.
    pub(crate) async fn unpack_deb(&self, deb: &str) -> Result<()> {
        self.call(Call::UnpackDeb { deb: deb.into() }).await
    }

    /// Extracts one of the host's tar files.
    pub(crate) async fn unpack(&self, tar: PathBuf) -> Result<()> {
        self.call(Call::Unpack { tar }).await
    }

    /// Extracts the tar file that comes through a pipe.
    pub(crate) async fn unpack_stream(&self, tar: PipeReader) -> Result<()> {
        self.sandbox.hand_over([tar.into()])?;
        self.call(Call::UnpackStream).await
    }

    /// Writes the whole tree as a tar to an empty file of the host, in an order that never varies.
    pub(crate) async fn pack(&self, tar: PathBuf) -> Result<Blob> {
        self.call(Call::Pack { tar, for_cache: false }).await
    }

    /// Like [`Root::pack`], and keeps what only a later bake needs: the packages' files in `/run`,
    /// and which files have no holes.
    pub(crate) async fn pack_for_cache(&self, tar: PathBuf) -> Result<Blob> {
        self.call(Call::Pack { tar, for_cache: true }).await
    }

    /// Runs a command as the tree's root user. An error carries its last output.
    pub(crate) async fn run(&self, command: &[impl AsRef<str>]) -> Result<()> {
        self.execute(command, false).await.map(drop)
    }

    /// Runs a command and returns what it printed, on either stream.
    pub(crate) async fn output(&self, command: &[impl AsRef<str>]) -> Result<String> {
        self.execute(command, true).await
    }

    /// Runs a command, or bash if it is empty, on kbake's own standard streams. Returns its exit
    /// status.
    pub(crate) async fn interact(&self, command: &[String]) -> Result<u8> {
        let command = if command.is_empty() { vec!["bash".into()] } else { command.to_vec() };
        let mut variables = self.variables.clone();
        variables.extend(std::env::var("TERM").map(|term| ("TERM".into(), term)));
        let (streams, terminal) = host::standard_streams()?;
        self.sandbox.hand_over(streams)?;
        let status = self.call(Call::Interact { command, variables }).await?;
        terminal.into_iter().for_each(host::Terminal::drain);
        Ok(status)
    }

    /// From now on, masks `secrets` in what commands print. It can be called once.
    pub(crate) async fn conceal(&self, secrets: Vec<Secret>) -> Result<()> {
        self.call(Call::Conceal { secrets }).await
    }

    /// Fails if a file that has changed since [`Root::conceal`] holds one of its secrets.
    pub(crate) async fn check_no_secret(&self) -> Result<()> {
        self.call(Call::CheckNoSecret).await
    }

    /// Runs one of overlays/data/scripts.
    pub(crate) async fn script(&self, name: &str, arguments: &[&str]) -> Result<()> {
        let script = crate::data::text(&format!("scripts/{name}"));
        self.run(&[&["sh", "-c", script, name], arguments].concat()).await
    }

    async fn execute(&self, command: &[impl AsRef<str>], capture: bool) -> Result<String> {
        let command = command.iter().map(|word| word.as_ref().to_owned()).collect();
        self.call(Call::Run { command, variables: self.variables.clone(), capture }).await
    }

    /// Reads a small file.
    pub(crate) async fn read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(hex::decode(self.call::<String>(Call::Read { path: path.into() }).await?)?)
    }

    /// Does `work`, and returns the paths of the regular files that it created or changed.
    pub(crate) async fn files_changed_by(
        &self,
        work: impl Future<Output = Result<()>>,
    ) -> Result<BTreeSet<String>> {
        let before: Stamps = self.call(Call::Stamps).await?;
        work.await?;
        let mut after: Stamps = self.call(Call::Stamps).await?;
        after.retain(|path, stamp| before.get(path) != Some(stamp));
        Ok(after.into_keys().collect())
    }

    /// Hashes those of `files` that still exist, unless they are private.
    pub(crate) async fn public_digests(&self, files: BTreeSet<String>) -> Result<PublicDigests> {
        self.call(Call::PublicDigests { files }).await
    }

    /// Lists the packages, programs and modules that the tree holds now.
    pub(crate) async fn software(&self) -> Result<Software> {
        self.call(Call::Software).await
    }

    /// Moves every time that is later than `time` back to it.
    pub(crate) async fn clamp_times(&self, time: Timestamp) -> Result<()> {
        self.call(Call::Clamp { time: time.as_second() }).await
    }

    /// Counts the bytes and inodes that the files in `folder` and the `grafts` would take on ext4.
    pub(crate) async fn measure(
        &self,
        folder: &str,
        grafts: &[ext4::Graft],
    ) -> Result<ext4::Usage> {
        self.call(Call::Measure { folder: folder.into(), grafts: grafts.to_vec() }).await
    }

    /// Copies `folder` into the empty ext4 file system on `disk`. Returns false if it does not fit.
    pub(crate) async fn fill_ext4(&self, folder: &str, disk: &str, job: ext4::Job) -> Result<bool> {
        self.call(Call::FillExt4 { folder: folder.into(), disk: disk.into(), job }).await
    }

    /// Mounts a folder of the host at the same path, read-only.
    pub(crate) async fn mount_host_folder(&self, path: &Path) -> Result<()> {
        self.bind(path, path, BindMount::HostFolder).await
    }

    /// Mounts a folder of another tree at the same path, read-only.
    pub(crate) async fn mount_folder_of(&self, other: &Self, path: &str) -> Result<()> {
        let source = other.path.join(path.trim_start_matches('/'));
        self.bind(&source, Path::new(path), BindMount::HostFolder).await
    }

    /// Mounts another tree at `path`.
    pub(crate) async fn mount_tree(&self, other: &Self, path: &str) -> Result<()> {
        self.bind(&other.path, Path::new(path), BindMount::Tree).await
    }

    /// Mounts the host's file `source` at `path`, so that commands can write to it.
    pub(crate) async fn mount_file(&self, source: &Path, path: &str) -> Result<()> {
        self.bind(source, Path::new(path), BindMount::File).await
    }

    async fn bind(&self, source: &Path, path: &Path, kind: BindMount) -> Result<()> {
        self.call(Call::Bind { source: source.to_owned(), path: path.to_owned(), kind }).await
    }

    async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.sandbox.call(&self.path, call).await
    }
}
