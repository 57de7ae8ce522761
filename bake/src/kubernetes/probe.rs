//! Runs a release's programs to learn its version and images. They run in a sandbox with no
//! network, which can only read the host's libraries.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context as _, Result};
use kbake_common::error::Advise;
use kbake_common::size::MIB;

use super::{Contents, Version};
use crate::cache::{Blob, key};
use crate::context::Context;
use crate::sandbox::Entry;

/// Commands that print the version, tried in order. kubelet needs glibc, which a host such as
/// Alpine lacks, so statically linked programs follow it.
const VERSION_COMMANDS: [&[&str]; 4] = [
    &["kubelet", "--version"],
    &["kubeadm", "version", "--output=short"],
    &["hyperkube", "kubelet", "--version"],
    &["kube-apiserver", "--version"],
];

/// What `program` prints when it is run as `command`.
pub(super) async fn run(context: &Context, program: Blob, command: &[&str]) -> Result<String> {
    static TREES: AtomicUsize = AtomicUsize::new(0);
    let ask = async {
        let name = format!("probe-{}", TREES.fetch_add(1, Ordering::Relaxed));
        let root = context.sandbox().await?.root(&name, 2 * program.size + MIB).await?;
        for folder in ["/usr", "/lib", "/lib64"].map(Path::new).into_iter().filter(|it| it.is_dir())
        {
            root.mount_host_folder(folder).await?;
        }
        let path = format!("/{}", command[0]);
        root.place(vec![Entry::copy(&path, context.cache().path(&program)).executable()]).await?;
        root.output(&[&[&*path], &command[1..]].concat()).await
    };
    context.remember(key("probe", &(program, command)), ask).await
}

pub(super) async fn version(context: &Context, contents: &Contents) -> Result<Version> {
    // Start the sandbox first, so that its failure is not reported as a problem with the release.
    context.sandbox().await?;
    let mut failure = anyhow::anyhow!("it has no kubelet");
    for command in VERSION_COMMANDS {
        let Some(&program) = contents.binaries.get(command[0]) else { continue };
        match run(context, program, command).await.and_then(|output| version_in(&output)) {
            Ok(version) => return Ok(version),
            Err(error) => failure = error,
        }
    }
    Err(failure)
        .context("cannot tell which version of Kubernetes this is")
        .hint("put a file `version` that says v1.32.3, say, at the top of the release")
}

/// The first word of `output` that is a version.
pub(super) fn version_in<T: std::str::FromStr>(output: &str) -> Result<T> {
    let mut words = output.split_whitespace().map(|word| word.trim_start_matches('v'));
    words.find_map(|word| word.parse().ok()).with_context(|| format!("{output:?} names no version"))
}
