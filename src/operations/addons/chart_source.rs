//! Tells a chart from other inputs, and downloads it with Helm.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use kbake_common::error::Advise;
use kbake_common::reference::Reference;
use kbake_common::scratch::Scratch;
use kbake_common::setting::Setting;
use kbake_common::size::MIB;
use kbake_common::{privacy, reject, small_file, text};
use kbake_manifests::chart::ChartMetadata;
use kbake_release::PullThrough;

use super::chart_files::ChartFiles;
use super::context::{ChartPin, RenderContext};
use super::files::real_path;
use super::programs::Program;
use crate::options::charts::ChartOptions;

const CHART_VERSION: Setting = Setting::new("chart-version");
const UPDATE: Setting = Setting::new("update");

/// Marks a name in a chart repository where it could also be an image's, as in `--preload`.
const HELM_SCHEME: &str = "helm://";
const OCI_SCHEME: &str = "oci://";

/// Helm loads no chart with a file of more than 5 MiB.
const LARGEST_FILE: u64 = 16 * MIB;

/// Whether `path` is a chart, in a place where it could also be a container image or an archive of some.
pub(crate) fn is_certainly_a_chart(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let has_chart_file = || {
        let mut archive = tar::Archive::new(GzDecoder::new(fs_err::File::open(path).ok()?));
        let mut entries = archive
            .entries()
            .ok()?
            .map_while(Result::ok)
            .take_while(|entry| entry.size() < LARGEST_FILE);
        Some(entries.any(|entry| entry.path().is_ok_and(|path| path.ends_with("Chart.yaml"))))
    };
    [HELM_SCHEME, OCI_SCHEME].iter().any(|scheme| text.starts_with(scheme))
        || path.join("Chart.yaml").is_file()
        || is_tarball(path) && has_chart_file() == Some(true)
}

/// Whether `path` is a chart, in a place where it could otherwise only be manifests.
pub(crate) fn is_chart(path: &Path, options: &ChartOptions) -> bool {
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && Path::new(part).extension().is_none()
    };
    let is_in_repository = match path.to_string_lossy().split_once('/') {
        Some((repository, name)) => {
            is_name(name)
                && !name.contains('/')
                && is_name(repository)
                && !Path::new(repository).exists()
        }
        None => options.chart_repo.is_some() && is_name(&path.to_string_lossy()),
    };
    is_in_repository || is_tarball(path) || is_certainly_a_chart(path)
}

fn is_tarball(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    name.ends_with(".tgz") || name.ends_with(".tar.gz")
}

/// Whether two arguments name one chart.
pub(crate) fn is_same_chart(one: &Path, other: &Path) -> bool {
    let [one, other] =
        [one, other].map(|path| real_path(path.strip_prefix(HELM_SCHEME).unwrap_or(path)));
    one == other
}

/// A chart on this machine.
pub(super) struct Chart {
    /// Its folder or its `.tgz`, in a form that Helm cannot take for a repository's chart or a flag.
    pub(super) path: PathBuf,
    /// What messages call it. It has no login.
    pub(super) name: String,
    pub(super) metadata: ChartMetadata,
    /// The permissions that its files have in common.
    pub(super) mode: u32,
    /// A file of its folder such as `.env`, which its templates can read.
    pub(super) local_secret: Option<PathBuf>,
    _download: Option<Scratch>,
}

impl Chart {
    /// Opens or downloads the chart `argument`, and records it in `context`. A folder's digest leaves out `skip`.
    pub(super) fn open(
        argument: &Path,
        options: &ChartOptions,
        skip: &[&Path],
        context: &RenderContext,
    ) -> Result<Self> {
        let written = argument.to_string_lossy();
        let is_local = options.chart_repo.is_none()
            && (argument.exists() || is_tarball(argument) && !written.contains("://"));
        let written = written.strip_prefix(HELM_SCHEME).unwrap_or(&written);
        let name = match &options.chart_repo {
            Some(repository) => {
                format!("{}/{written}", without_login(repository).trim_end_matches('/'))
            }
            None => without_login(written),
        };
        let wanted = options.chart_version.as_deref();
        let key = wanted.map_or(name.clone(), |version| format!("{name} {version}"));
        // A local chart is whatever its files are now. The release compares that with its lock.
        let pinned =
            context.release_pins.as_ref().and_then(|pins| pins.get(&key)).filter(|_| !is_local);

        let (path, download) = if is_local {
            (fs_err::canonicalize(argument).invalid()?, None)
        } else {
            let (path, folder) = pull(written, options, pinned, context)
                .with_context(|| format!("cannot get the chart {name}"))?;
            (path, Some(folder))
        };
        let shown = Program::Helm.run(|_, helm| helm.args(["show", "chart"]).arg(&path));
        let metadata = shown.and_then(|text| ChartMetadata::parse(&text));
        let metadata =
            metadata.with_context(|| format!("cannot read the chart {name}")).invalid()?;
        if let Some(wanted) = wanted.filter(|wanted| is_local && *wanted != metadata.version) {
            reject!("{name} is version {} of its chart, and not {wanted}", metadata.version; "leave {CHART_VERSION} out");
        }

        let files =
            ChartFiles::of(&path, skip).with_context(|| format!("cannot read the chart {name}"));
        let ChartFiles { digest, mode, local_secret } = files.invalid()?;
        let pin = ChartPin { version: metadata.version.clone(), digest };
        if let Some(pinned) = pinned.filter(|pinned| **pinned != pin) {
            reject!("the chart {name} is now {pin}, but the lock pins {pinned}";
                "find out why its publisher has replaced it; {UPDATE} all accepts the new one");
        }
        context.add_chart(key, pin);
        let mode = if is_local {
            mode & privacy::readers_below(argument, &argument.join("Chart.yaml"))
        } else {
            privacy::PUBLIC
        };
        Ok(Self { path, name, metadata, mode, local_secret, _download: download })
    }
}

/// `address` without the login and the query of a URL.
pub(crate) fn without_login(address: &str) -> String {
    match address.parse() {
        Ok(url) if address.starts_with("http") => kbake_common::http::redact(&url),
        _ => address.to_owned(),
    }
}

/// Downloads the chart `name` into a new folder, and returns its `.tgz`.
fn pull(
    name: &str,
    options: &ChartOptions,
    pinned: Option<&ChartPin>,
    context: &RenderContext,
) -> Result<(PathBuf, Scratch)> {
    let mut version = pinned.map(|pin| pin.version.clone()).or(options.chart_version.clone());
    let (mut address, mut flags, mut is_loopback) = (name.to_owned(), Vec::new(), false);
    if let Some(reference) = name.strip_prefix(OCI_SCHEME) {
        let reference: Reference = reference.parse().invalid()?;
        let source = PullThrough::locate(&context.access.pull_through, &reference)?;
        let (registry, repository) = (source.registry(), source.repository());
        address = format!("{OCI_SCHEME}{registry}/{repository}");
        // Helm stores the version 1.0.0+a under the tag 1.0.0_a, and takes only the version.
        let tagged = source.tag().map(|tag| tag.replace('_', "+"));
        if let Some((tag, wanted)) = tagged
            .as_ref()
            .zip(options.chart_version.as_ref())
            .filter(|(tag, wanted)| tag != wanted)
        {
            reject!("its tag is {tag}, and {CHART_VERSION} is {wanted}"; "leave one of the two out");
        }
        version = tagged.or(version);
        if let Some(digest) = source.digest() {
            (address, version) = (format!("{address}@{digest}"), None);
        }
        let is_plain =
            context.access.plain_http.iter().any(|host| host.eq_ignore_ascii_case(registry));
        flags.extend(is_plain.then(|| "--plain-http".to_owned()));
        is_loopback = matches!(registry.split(':').next(), Some("localhost" | "127.0.0.1"));
    }
    flags.extend(version.map(|version| format!("--version={version}")));
    flags.extend(options.chart_repo.iter().map(|url| format!("--repo={url}")));

    let folder = Scratch::new()?;
    // Helm's --ca-file would replace the system's CAs. Go adds those in these folders to them.
    let system_folders = std::env::var("SSL_CERT_DIR").unwrap_or("/etc/ssl/certs".into());
    let ca_folders = format!("{}:{system_folders}", folder.path().display());
    for (index, file) in context.access.ca_files.iter().enumerate() {
        let pem = small_file::read(file).invalid()?;
        fs_err::write(folder.path().join(format!("ca-{index}.pem")), &*text::decode_lossy(&pem))?;
    }
    // Helm looks in the current folder first, where a file could have the chart's name.
    let run = |more: &[&str]| {
        Program::Helm.run(|_, helm| {
            helm.current_dir(folder.path())
                .env("SSL_CERT_DIR", &ca_folders)
                .arg("pull")
                .args(&flags)
                .args(more)
                .args(["--", &address])
        })
    };
    let pulled = match run(&[]) {
        Err(error) if is_loopback && error.to_string().contains("HTTP response to HTTPS") => {
            run(&["--plain-http"])
        }
        pulled => pulled,
    };
    let pulled = pulled.map_err(|error| {
        let mut addresses = options.chart_repo.iter().map(String::as_str).chain([name]);
        match addresses.find(|address| address.starts_with("http") && address.contains(['@', '?']))
        {
            Some(_) => anyhow::anyhow!(
                "helm failed; its message is not shown, since it can hold the URL's login"
            ),
            None => error,
        }
    });
    if name.contains("://") || options.chart_repo.is_some() {
        pulled.hint("check the name and the version; Helm's own logins apply")?;
    } else {
        pulled.hint("there is no such file either; `helm repo list` shows the repositories that Helm knows").invalid()?;
    }
    let mut files = fs_err::read_dir(folder.path())?.flatten().map(|entry| entry.path());
    let path = files.find(|path| is_tarball(path)).context("helm saved no chart")?;
    Ok((path, folder))
}
