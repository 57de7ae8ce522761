//! Copies the files that kbake needs from a release's tarball or folder into the cache.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::task::blocking;
use kbake_common::text::single_value;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::Version;
use crate::cache::{Blob, Cache, key};
use crate::context::{Cached, Context};
use crate::unpack::tarball;

const NODE_PROGRAMS: [&str; 3] = ["kubelet", "kubeadm", "kubectl"];
const SERVER_PROGRAMS: [&str; 5] =
    ["hyperkube", "kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"];
/// Where a folder may keep its programs: at the top, as a build does, or as a tarball does.
const PROGRAM_FOLDERS: [&str; 4] = ["", "bin", "server/bin", "node/bin"];

/// Which of a release's programs are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) enum ProgramSet {
    Node,
    Server,
}

impl ProgramSet {
    fn programs(self) -> impl Iterator<Item = &'static str> {
        let server = SERVER_PROGRAMS.into_iter().filter(move |_| self == Self::Server);
        NODE_PROGRAMS.into_iter().chain(server)
    }
}

/// Licence files by their path below `LICENSES`, which is empty if that is itself the file.
pub(crate) type Licences = BTreeMap<PathBuf, Blob>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// From the `version` file, which only recent releases have.
    pub(super) version: Option<Version>,
    pub(crate) binaries: BTreeMap<String, Blob>,
    /// Docker archives, by file name.
    pub(crate) images: BTreeMap<String, Blob>,
    pub(super) source: Option<Blob>,
    pub(crate) licences: Licences,
}

impl Cached for Contents {
    fn blobs(&self) -> Vec<Blob> {
        let files =
            self.binaries.values().chain(self.images.values()).chain(self.licences.values());
        files.chain(&self.source).copied().collect()
    }
}

impl Contents {
    pub(super) async fn of_tarball(
        context: &Context,
        path: PathBuf,
        program_set: ProgramSet,
        while_unpacking: impl Future<Output = ()>,
    ) -> Result<Self> {
        let hashed = path.clone();
        let (digest, _) = blocking(move || Ok(Digest::of_file(&hashed)?)).await?;
        let unpack = async {
            let _task = context.progress.task("Unpacking Kubernetes", None);
            let work = context.with_cache(move |cache| {
                let mut contents = Self::default();
                tarball::each_file(&path, |name, file| {
                    contents.take(cache, program_set, name, file)
                })?;
                Ok(contents)
            });
            work.await
        };
        let both = async { tokio::join!(unpack, while_unpacking).0 };
        context.remember(key("release", &(digest, program_set)), both).await
    }

    pub(super) async fn of_folder(
        context: &Context,
        folder: &Path,
        program_set: ProgramSet,
    ) -> Result<Self> {
        let nested = folder.join("kubernetes");
        let folder = if nested.is_dir() { nested } else { folder.to_owned() };
        let has_programs =
            |path: &PathBuf| program_set.programs().any(|name| path.join(name).is_file());
        let programs = PROGRAM_FOLDERS.map(|name| folder.join(name)).into_iter().find(has_programs);
        // Each path to search, the name that it has in a tarball, and how deep to look.
        let places = ["version", "kubernetes-src.tar.gz", "LICENSES"]
            .map(|name| (folder.join(name), name, usize::MAX));
        let places = places.into_iter().chain(programs.map(|path| (path, "bin", 1)));

        let work = context.with_cache(move |cache| {
            let mut contents = Self::default();
            for (place, name, depth) in places {
                let walk = WalkDir::new(&place).follow_links(true).max_depth(depth).into_iter();
                for entry in walk.flatten().filter(|entry| entry.file_type().is_file()) {
                    let name =
                        Path::new("kubernetes").join(name).join(entry.path().strip_prefix(&place)?);
                    let mut file = fs_err::File::open(entry.path())?;
                    contents.take(cache, program_set, &name, &mut file)?;
                }
            }
            Ok(contents)
        });
        work.await
    }

    /// Keeps `file` if `path`, its name in a tarball, is one that is needed.
    fn take(
        &mut self,
        cache: &Cache,
        program_set: ProgramSet,
        path: &Path,
        file: &mut dyn Read,
    ) -> Result<()> {
        let store = |file| cache.store(key("release file", &path), file);
        match tarball::names(path)[..] {
            [_, "version"] => {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                self.version = single_value(&bytes).parse().ok();
            }
            [_, "kubernetes-src.tar.gz"] => self.source = Some(store(file)?),
            [_, "LICENSES", ref below @ ..] => {
                self.licences.insert(below.iter().collect(), store(file)?);
            }
            [.., "bin", name] if name.starts_with("kube") && name.ends_with(".tar") => {
                self.images.insert(name.into(), store(file)?);
            }
            [.., "bin", name] | [name] | [_, name]
                if program_set.programs().any(|it| it == name) =>
            {
                self.binaries.insert(name.into(), store(file)?);
            }
            _ => {}
        }
        Ok(())
    }
}
