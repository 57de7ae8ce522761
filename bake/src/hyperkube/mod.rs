//! The hyperkube container image: a Debian base, and a release's programs as a layer above it.

mod layer;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::architecture::Architecture;
use kbake_common::oci::{self, Descriptor, Layout, Manifest};
use kbake_common::reject;
use kbake_common::size::GIB;
use kbake_common::transfers::Transfers;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::layer::Layer;
use crate::cache::{Blob, key};
use crate::context::{Cached, Context};
use crate::debian::Selection;
use crate::debian::mirrors::Mirrors;
use crate::kubernetes::{self, ProgramSet, Release, ReleaseRequest, SourceCode, Spec};
use crate::recipe::{PackageSet, Recipe};
use crate::sandbox::Entry;
use crate::software::Software;
use crate::stages::describe::{Contents, Distro};
use crate::stages::fetch::{PackageFetcher, Sources};
use crate::stages::install::{EarlyFiles, Install};
use crate::stages::node::Written;
use crate::stages::resolve::Archives;
use crate::stages::{emulator, seal};
use crate::{data, lock};

/// Each component, and the name that it had at the top of the official image.
const COMPONENTS: [(&str, &str); 6] = [
    ("kube-apiserver", "apiserver"),
    ("kube-controller-manager", "controller-manager"),
    ("kube-proxy", "proxy"),
    ("kube-scheduler", "scheduler"),
    ("kubectl", "kubectl"),
    ("kubelet", "kubelet"),
];
const CAPACITY: u64 = 4 * GIB;

/// A hyperkube image whose inputs have all been checked.
pub struct Hyperkube {
    context: Context,
    recipe: Recipe,
    sources: Sources,
    files: Vec<Entry>,
    lock: HyperkubeLock,
}

/// Every input of a hyperkube image. With the same kbake, the same lock gives the same digest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HyperkubeLock {
    format: data::Format,
    pub(crate) kubernetes: lock::Kubernetes,
    time: Timestamp,
    pub(crate) released: Option<Timestamp>,
    pub(crate) packages: Selection,
}

/// A layer, and the software in it.
#[derive(Serialize, Deserialize)]
struct Packed {
    layer: Layer,
    software: Software,
}

impl Cached for Packed {
    fn blobs(&self) -> Vec<Blob> {
        vec![self.layer.compressed]
    }
}

impl Cached for (Packed, Distro) {
    fn blobs(&self) -> Vec<Blob> {
        self.0.blobs()
    }
}

impl Hyperkube {
    /// Fetches the release and chooses the packages, or takes them from `lock` if there is one.
    ///
    /// `kubernetes` and `mirrors` are written as in a [`crate::Request`].
    pub async fn new(
        architecture: Architecture,
        kubernetes: &str,
        mirrors: &[String],
        lock: Option<&HyperkubeLock>,
        transfers: &Transfers,
    ) -> Result<Self> {
        let context = Context::open(transfers)?.running(architecture);
        let mut spec = Spec::parse(kubernetes)?;
        if let Some(lock) = lock {
            spec = lock.kubernetes.pin(Some(spec))?;
        }
        let explain = context.explainer();
        Self::plan(context, architecture, &spec, mirrors, lock).await.map_err(explain)
    }

    async fn plan(
        context: Context,
        architecture: Architecture,
        spec: &Spec,
        mirrors: &[String],
        given: Option<&HyperkubeLock>,
    ) -> Result<Self> {
        let PackageSet { recipe, packages } = package_set(architecture)?;
        let mirrors = Mirrors::new(&context.environment, mirrors, &recipe.repositories)?;
        context.sandbox().await?;
        emulator::prepare(&context, &mirrors).await?;
        let request = ReleaseRequest::new(spec, recipe.architecture, ProgramSet::Server);
        let release = Release::fetch(&context, request).await?;
        let mut files = programs(&context, &release, spec)?;
        let documents = kubernetes::documents(&context, &release, &SourceCode::None).await?;
        files.extend(documents.entries(context.cache()));

        let kubernetes = lock::Kubernetes::of(&release, &documents);
        let lock = if let Some(given) = given {
            given.kubernetes.check(&kubernetes)?;
            given.clone()
        } else {
            let _task = context.progress.task("Resolving the packages", None);
            let archives = Archives::open(&context, &recipe, &mirrors, &[]).await?;
            HyperkubeLock {
                format: data::Format,
                kubernetes,
                time: archives.image_time()?,
                released: archives.released(),
                packages: archives.select(&packages, &[]).await?,
            }
        };
        let snapshot = given.and_then(|lock| lock.released);
        let sources = Sources { archives: mirrors.urls(&recipe.repositories), snapshot };
        Ok(Self { context, recipe, sources, files, lock })
    }

    /// The lock from which this image can be built again.
    pub fn lock(&self) -> HyperkubeLock {
        self.lock.clone()
    }

    /// The version of Kubernetes, with its `v`.
    pub fn version(&self) -> String {
        self.lock.kubernetes.version.to_string()
    }

    /// The image's processor architecture.
    pub fn architecture(&self) -> Architecture {
        self.recipe.architecture
    }

    /// Builds the image into `layout`, without a name, and returns its manifest's descriptor and the
    /// text of its SBOM.
    pub async fn build(&self, layout: &Layout) -> Result<(Descriptor, String)> {
        let ((base, distro), programs) =
            tokio::try_join!(self.base(), self.programs()).map_err(self.context.explainer())?;
        let layers = [base.layer, programs.layer];
        let configuration = json!({
            "created": self.lock.time,
            "os": "linux",
            "architecture": self.architecture(),
            "config": {
                "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
                "Labels": { "org.opencontainers.image.version": self.version() },
            },
            "rootfs": { "type": "layers", "diff_ids": layers.map(|layer| layer.diff_id) },
        });
        let layout = layout.clone();
        let work = self.context.with_cache(move |cache| {
            let add = |layer: &Layer| {
                layout.add(oci::LAYER_GZIP, fs_err::File::open(cache.path(&layer.compressed))?)
            };
            let layers = layers.iter().map(add).collect::<Result<_>>()?;
            let configuration = layout.add_json(oci::CONFIG, &configuration)?;
            layout.add_json(oci::MANIFEST, &Manifest::new(configuration, layers))
        });
        let image = work.await?;

        let mut contents = Contents { distro, software: base.software };
        contents.software.go_programs.extend(programs.software.go_programs);
        contents.software.executables.extend(programs.software.executables);
        let HyperkubeLock { time, kubernetes, packages, .. } = &self.lock;
        let name = format!("hyperkube-{}", self.architecture());
        let sbom = contents.container_sbom(&name, image.digest, *time, kubernetes, packages);
        Ok((image, format!("{sbom:#}\n")))
    }

    /// The layer of Debian packages. It does not depend on Kubernetes, so all versions' images
    /// share it.
    async fn base(&self) -> Result<(Packed, Distro)> {
        let Self { context, recipe, sources, lock: HyperkubeLock { packages, time, .. }, .. } =
            self;
        let install = Install {
            selection: packages,
            merged_usr: recipe.merged_usr,
            early_files: &EarlyFiles::default(),
            answers: &[],
            time: *time,
        };
        let cni_script = data::text("scripts/cni.sh");
        let seal_scripts = seal::SCRIPTS.map(|name| data::text(&format!("scripts/{name}")));
        let inputs = (install.key(), cni_script, seal_scripts, layer::MOUNT_POINTS);
        let key = key("hyperkube base", &inputs);
        let build = async {
            let root = context.sandbox().await?.root("base", CAPACITY).await?.at(*time);
            install.run(&PackageFetcher::new(context, sources), &root, None).await?;
            let _task = context.progress.task("Packing the base", None);
            root.script("cni.sh", recipe.runtime.cni_folder.as_deref().as_slice()).await?;
            seal::run(&root, &Written::default(), &*context.progress).await?;
            root.clamp_times(*time).await?;
            let layer = Layer::of(context, &root, key, true).await?;
            Ok((Packed { layer, software: root.software().await? }, Distro::read(&root).await?))
        };
        context.remember(key, build).await
    }

    /// The layer of Kubernetes' programs. It does not depend on the packages or their date, so it
    /// stays the same when they are updated.
    async fn programs(&self) -> Result<Packed> {
        let (context, key) = (&self.context, key("hyperkube programs", &self.files));
        let build = async {
            let _task = context.progress.task("Packing Kubernetes", None);
            let root = context.sandbox().await?.root("programs", CAPACITY).await?;
            root.place(self.files.clone()).await?;
            root.clamp_times(Timestamp::UNIX_EPOCH).await?;
            let layer = Layer::of(context, &root, key, false).await?;
            Ok(Packed { layer, software: root.software().await? })
        };
        context.remember(key, build).await
    }
}

/// The packages of the base, and the recipe that they come from.
pub(crate) fn package_set(architecture: Architecture) -> Result<PackageSet> {
    PackageSet::load("hyperkube.toml", architecture)
}

/// `/hyperkube`, and each component under its own name and its old one.
fn programs(context: &Context, release: &Release, spec: &Spec) -> Result<Vec<Entry>> {
    let binaries = &release.contents.binaries;
    let copy = |name: &str, path: &str| {
        Some(Entry::copy(path, context.cache().path(binaries.get(name)?)).executable())
    };
    let all_in_one = copy("hyperkube", "/hyperkube");
    let mut files = Vec::new();
    for (name, old_name) in COMPONENTS {
        let path = format!("/usr/local/bin/{name}");
        let link = all_in_one.is_some().then(|| Entry::link(&path, "/hyperkube"));
        let Some(entry) = link.or_else(|| copy(name, &path)) else {
            reject!("{spec} has neither hyperkube nor {name}"; "give the server tarball, or a folder with every component");
        };
        files.extend([entry, Entry::link(old_name, "/hyperkube")]);
    }
    files.push(all_in_one.unwrap_or_else(|| Entry::script("", "hyperkube")));
    Ok(files)
}
