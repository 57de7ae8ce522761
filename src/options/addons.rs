//! The options for rendering and editing addon manifests.

use std::path::PathBuf;

use anyhow::Result;
use kbake_manifests::{Overrides, Quantity, ResourcePolicy, TextFile};

use super::charts::ChartOptions;
use super::registry::RegistryOptions;

/// All the options that decide the text of the edited manifests.
#[derive(Default, clap::Args)]
pub(crate) struct EditOptions {
    /// Write each chart as a chart again, with its hooks, for `helm install`
    #[arg(long)]
    pub(crate) as_chart: bool,
    #[command(flatten)]
    pub(crate) checks: CheckOptions,
    #[command(flatten)]
    pub(crate) registry: RegistryOptions,
    #[command(flatten)]
    pub(crate) templates: TemplateOptions,
    #[command(flatten)]
    pub(crate) resources: ResourceOptions,
}

/// Which references may stay where they are.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct CheckOptions {
    /// Also fail if a reference stays that may or may not be an image
    #[arg(long)]
    pub(crate) strict: bool,
    /// Accept that the reference with exactly this text is not moved or not mirrored
    #[arg(long, value_name = "TEXT")]
    pub(crate) allow: Vec<String>,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Templates")]
pub(crate) struct TemplateOptions {
    /// Which kind of template the inputs are
    #[arg(long, value_enum, value_name = "KIND", default_value_t)]
    pub(crate) template: Template,
    /// Take a chart's values, or a template's top-level variables, from a YAML or JSON file
    #[arg(long, value_name = "FILE")]
    pub(crate) values: Vec<PathBuf>,
    /// Take `pillar` from a Salt pillar file
    #[arg(long, value_name = "FILE")]
    pub(crate) pillar: Vec<PathBuf>,
    /// Set one typed value, as in pillar.dns_replicas=2
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<String>,
    #[command(flatten)]
    pub(crate) charts: ChartOptions,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Template {
    /// Decide by each file's extension and text
    #[default]
    Auto,
    /// Salt's Jinja
    Jinja,
    /// Placeholders such as __PILLAR__DNS__DOMAIN__
    Pillar,
    /// Placeholders such as $DNS_DOMAIN
    Env,
    /// Render nothing, and take a chart or a kustomization as a folder of files
    None,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Resources (applied in this order)")]
pub(crate) struct ResourceOptions {
    /// Remove CPU limits; the limit becomes the request where there is none
    #[arg(long)]
    pub(crate) drop_cpu_limits: bool,
    /// Give containers with no memory limit this one, or their request if that is larger
    #[arg(long, value_name = "QUANTITY", value_parser = Quantity::memory)]
    pub(crate) memory_limit: Option<Quantity>,
    /// Set the request of each resource that has a limit to that limit
    #[arg(long)]
    pub(crate) requests_match_limits: bool,
    /// Take limits and requests by workload and container from this file
    #[arg(long, value_name = "FILE")]
    pub(crate) resources: Option<PathBuf>,
}

impl ResourceOptions {
    pub(crate) fn policy(&self) -> Result<ResourcePolicy> {
        Ok(ResourcePolicy {
            drop_cpu_limits: self.drop_cpu_limits,
            memory_limit: self.memory_limit.clone(),
            requests_match_limits: self.requests_match_limits,
            overrides: self
                .resources
                .as_ref()
                .map(|path| Overrides::new(TextFile::open(path)?))
                .transpose()?,
        })
    }
}
