//! The flags that say what goes into an image, which are also the keys of `[[image]]`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kbake_bake::{DiskSize, Format, Request, SourceCode};
use kbake_common::architecture::Architecture;
use kbake_common::provider::Provider;
use strum::VariantArray;

use super::addons::TemplateOptions;

#[derive(clap::Args)]
pub(crate) struct Contents {
    /// amd64 or arm64 [default: the recipe's, which is amd64 for a built-in one]
    #[arg(long)]
    pub(crate) arch: Option<Architecture>,
    /// Use the distro's signed shim, GRUB and kernel
    #[arg(long)]
    secure_boot: bool,
    /// Apply the CIS level 1 server rules that do not break a Kubernetes node
    #[arg(long)]
    harden: bool,
    /// Add what only this platform needs; can be repeated
    #[arg(long, value_name = "PLATFORM", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = one_of(&Provider::ALL))]
    provider: Vec<Provider>,
    /// Kubernetes' source, where the release has none
    #[arg(long, value_name = "TARBALL")]
    source: Option<PathBuf>,
    /// Bake without Kubernetes' source
    #[arg(long, conflicts_with = "source")]
    no_source: bool,
    #[arg(long, value_name = "SIZE|fit", help = format!(
        "The disk's size, or `fit` for the smallest; the root grows to fill a larger volume [default: {}]",
        Request::default().size.to_string().replace(' ', "")
    ))]
    size: Option<DiskSize>,
    /// The disk formats to write and for a release to upload; disk.raw is always written
    #[arg(long, value_name = "FORMAT", value_delimiter = ',', default_value = "raw")]
    #[arg(value_parser = one_of(Format::VARIANTS))]
    format: Vec<Format>,
    /// If a script fails, open a shell in the image as it is at that moment
    #[arg(long)]
    shell_on_failure: bool,
    #[command(flatten)]
    additions: Additions,
    #[command(flatten)]
    drivers: Drivers,
    #[command(flatten)]
    containers: Containers,
}

/// Parses one of the named `choices`, for a library's enum, which cannot derive clap's traits.
fn one_of<T>(choices: &'static [T]) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + Into<&'static str>,
{
    let name = |choice: &T| -> &'static str { (*choice).into() };
    PossibleValuesParser::new(choices.iter().map(name)).map(move |given: String| {
        let chosen = choices.iter().find(|choice| name(choice).eq_ignore_ascii_case(&given));
        *chosen.expect("clap accepts only these names")
    })
}

#[derive(clap::Args)]
#[command(next_help_heading = "Your own packages and files (each can be repeated)")]
struct Additions {
    /// Also install this package
    #[arg(long, value_name = "NAME[=VERSION]")]
    package: Vec<String>,
    /// Also install this package file, with what it depends on
    #[arg(long, value_name = "FILE")]
    deb: Vec<PathBuf>,
    /// Answer packages' questions from this file, which is as debconf-set-selections takes it
    #[arg(long, value_name = "FILE")]
    debconf: Vec<PathBuf>,
    /// Trust this CA certificate
    #[arg(long, value_name = "FILE")]
    ca_cert: Vec<PathBuf>,
    /// Copy this folder's contents into the image, and render its *.j2 templates
    #[arg(long, value_name = "DIR")]
    overlay: Vec<PathBuf>,
    /// Run this script in the image, as root and with no network
    #[arg(long, value_name = "SCRIPT")]
    run: Vec<PathBuf>,
    /// Give the scripts this file as /run/secrets/ID, and keep it out of the image
    #[arg(long, value_name = "ID=FILE")]
    secret: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Drivers")]
struct Drivers {
    /// Add NVIDIA's open driver, its firmware and nvidia-smi, for NVIDIA's GPU operator
    #[arg(long)]
    nvidia: bool,
    /// Sign the kernel modules that the distro does not ship with this RSA key
    #[arg(long, value_name = "FILE")]
    module_key: Option<PathBuf>,
    /// That key's certificate [default: the one in the key's file]
    #[arg(long, value_name = "FILE", requires = "module_key")]
    module_cert: Option<PathBuf>,
}

/// The keys of `[[image]]` for its overlays' templates. `kbake image` has these flags among its
/// [`TemplateOptions`], since its preloaded manifests read them too.
#[derive(Clone, clap::Args)]
pub(crate) struct OverlayValues {
    /// Take values for the overlays' templates from a YAML or JSON file
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// Set one value for the overlays' templates, as in proxy.port=3128
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl From<OverlayValues> for TemplateOptions {
    fn from(OverlayValues { values, set }: OverlayValues) -> Self {
        Self { values, set, ..Self::default() }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Containers")]
struct Containers {
    /// The containerd to install [default: the distro's if it supports this Kubernetes, else
    /// upstream's]
    #[arg(long, value_name = "distro|VERSION|TARBALL")]
    containerd: Option<String>,
    /// Store this container image on the node, or the images of an archive, of manifests or of a
    /// .txt list; `kubeadm` means all that kubeadm lists
    #[arg(long, value_name = "REF|PATH|kubeadm")]
    preload: Vec<String>,
    /// The pods' sandbox (pause) image [default: the one that kubeadm lists]
    #[arg(long, value_name = "REF")]
    pause_image: Option<String>,
    /// Have the node pull HOST's images from URL
    #[arg(long, value_name = "HOST=URL")]
    registry_mirror: Vec<String>,
    /// The program that gives kubelet registry logins, such as ecr-credential-provider
    #[arg(long, value_name = "FILE")]
    credential_provider: Option<PathBuf>,
}

impl Contents {
    pub(crate) fn added_to(self, mut request: Request) -> Request {
        request.architecture = self.arch.or(request.architecture);
        request.features.secure_boot |= self.secure_boot;
        request.features.hardened |= self.harden;
        request.features.providers.extend(self.provider);
        let Self { additions, drivers, containers, .. } = self;
        request.source = match self.source {
            Some(path) => SourceCode::Tarball(path),
            None if self.no_source => SourceCode::None,
            None => request.source,
        };
        request.size = self.size.unwrap_or(request.size);
        request.formats = self.format;
        request.packages.extend(additions.package);
        request.debs = additions.deb;
        request.ca_certificates = additions.ca_cert;
        request.overlays = additions.overlay;
        request.scripts = additions.run;
        request.debconf = additions.debconf;
        request.secrets = additions.secret;
        request.shell_on_failure = self.shell_on_failure;
        request.features.nvidia |= drivers.nvidia;
        request.module_key = drivers.module_key;
        request.module_certificate = drivers.module_cert;
        request.containerd = containers.containerd.or(request.containerd);
        request.preload.extend(containers.preload);
        request.pause_image = containers.pause_image;
        request.registry_mirrors = containers.registry_mirror;
        request.credential_provider = containers.credential_provider;
        request
    }
}
