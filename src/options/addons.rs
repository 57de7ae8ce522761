//! What addon manifests become.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use kbake_manifests::{Overrides, Quantity, ResourcePolicy, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::registry::RegistryOptions;
use super::values::Parsed;

/// All that decides what the manifests become.
#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct EditOptions {
    /// Fail, and write nothing, if a reference is left alone with a warning
    #[arg(long)]
    pub(crate) strict: bool,
    /// Give no warning when this very text is left alone
    #[arg(long, value_name = "TEXT")]
    pub(crate) allow: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) registry: RegistryOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) templates: TemplateOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) resources: ResourceOptions,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Templates")]
pub(crate) struct TemplateOptions {
    /// Which kind of template the inputs are
    #[arg(long, value_enum, value_name = "KIND", default_value_t)]
    pub(crate) template: Template,
    /// Take top-level variables from a YAML or JSON file
    #[arg(long, value_name = "FILE")]
    pub(crate) values: Vec<PathBuf>,
    /// Take `pillar` from a Salt pillar file
    #[arg(long, value_name = "FILE")]
    pub(crate) pillar: Vec<PathBuf>,
    /// Set one typed value, as in pillar.dns_replicas=2
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Template {
    /// Go by each file's extension and text
    #[default]
    Auto,
    /// Salt's Jinja
    Jinja,
    /// Blanks such as __PILLAR__DNS__DOMAIN__
    Pillar,
    /// Blanks such as $DNS_DOMAIN
    Env,
    /// Render nothing
    None,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Resources (applied in this order)")]
pub(crate) struct ResourceOptions {
    /// Remove CPU limits; the limit becomes the request where there is none
    #[arg(long)]
    pub(crate) drop_cpu_limits: bool,
    /// Give containers with no memory limit this one, or their request if that is larger
    #[arg(long, value_name = "QUANTITY")]
    pub(crate) memory_limit: Option<Parsed<MemoryLimit>>,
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
            memory_limit: self.memory_limit.as_ref().map(|limit| limit.quantity.clone()),
            requests_match_limits: self.requests_match_limits,
            overrides: self
                .resources
                .as_ref()
                .map(|path| Overrides::new(Source::open(path)?))
                .transpose()?,
        })
    }
}

#[derive(Clone)]
pub(crate) struct MemoryLimit {
    quantity: Quantity,
}

impl FromStr for MemoryLimit {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self { quantity: Quantity::memory(text)? })
    }
}
