//! The values that an overlay's templates can use. docs/images.md lists them.

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, Value};
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::json;

use super::{Parts, apt};
use crate::kubernetes::eras;
use crate::settings::KUBERNETES_SITE;

/// Far more than any real template uses, so that a runaway loop ends.
const FUEL: u64 = 10_000_000;

pub(super) struct Values {
    environment: Environment<'static>,
    context: Value,
}

impl Values {
    pub(super) fn of(parts: &Parts) -> Result<Self> {
        let Parts { recipe, release, documents, runtime, extras, .. } = parts;
        let version = &release.version;
        let era = eras::of(version);
        let download = format!("{KUBERNETES_SITE}/release/{version}/kubernetes-src.tar.gz");
        let tree = version.commit().map_or_else(|| version.to_string(), str::to_owned);
        Self::new(&json!({
            "distro": recipe.name,
            "architecture": recipe.architecture,
            "user": recipe.user,
            "kernel_arguments": recipe.kernel_arguments,
            "repositories": apt::sources(parts),
            "kubernetes": {
                "version": version,
                "major": version.major(),
                "minor": version.minor(),
                "pause_image": parts.pause_image,
                "cgroup_driver": era.cgroup_driver,
                "kubelet_arguments": era.kubelet_arguments,
                "source": documents.source_path(),
                "licences": documents.licences_path(),
                "download_url": version.commit().is_none().then_some(download),
                "github_url": format!("https://github.com/kubernetes/kubernetes/tree/{tree}"),
            },
            "runtime": {
                "name": runtime.engine,
                "version": runtime.version,
                "major": runtime.version.major,
                "minor": runtime.version.minor,
                "packaged": runtime.packaged,
            },
            "registry_mirrors": extras.registries.mirrors,
            "credential_provider": extras.registries.provider.as_ref().map(|it| &it.name),
        }))
    }

    pub(super) fn new(context: &serde_json::Value) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        Ok(Self { environment, context: Serde(context).into() })
    }

    /// An error names the template and its line.
    pub(super) fn render(&self, name: &str, template: &str) -> Result<String> {
        Ok(self.environment.render_named_str(name, template, self.context.clone())?)
    }
}
