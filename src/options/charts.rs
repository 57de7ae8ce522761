//! The options for rendering a chart. Its values are those of the template options.

use anyhow::{Result, ensure};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Charts")]
pub(crate) struct ChartOptions {
    /// Take this version of the chart, or the newest in a range such as 1.x [default: the newest]
    #[arg(long, value_name = "VERSION")]
    pub(crate) chart_version: Option<String>,
    /// Look the chart's name up in the repository at this URL, without `helm repo add`
    #[arg(long, value_name = "URL")]
    pub(crate) chart_repo: Option<String>,
    /// Render the chart for a Helm release of this name [default: the chart's name]
    #[arg(long, value_name = "NAME")]
    pub(crate) release_name: Option<String>,
    /// Render the chart for this namespace
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    pub(crate) namespace: Option<String>,
    /// Tell the chart this version of Kubernetes [default: the image's or the release's, or else Helm's own]
    #[arg(long, value_name = "VERSION")]
    pub(crate) kube_version: Option<String>,
    /// Tell the chart that the cluster has this API too, such as monitoring.coreos.com/v1
    #[arg(long, value_name = "API")]
    pub(crate) api_versions: Vec<String>,
}

impl ChartOptions {
    /// The name of an option that was given, and that only a chart can use.
    pub(crate) fn any_given(&self) -> Option<&'static str> {
        let given = [
            ("chart-version", self.chart_version.is_some()),
            ("chart-repo", self.chart_repo.is_some()),
            ("release-name", self.release_name.is_some()),
            ("namespace", self.namespace.is_some()),
            ("api-versions", !self.api_versions.is_empty()),
        ];
        given.into_iter().find(|(_, is_given)| *is_given).map(|(name, _)| name)
    }
}

fn namespace(text: &str) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    ensure!(
        !text.is_empty() && text.chars().all(is_plain),
        "a namespace has only lower-case letters, digits and dashes"
    );
    Ok(text.to_owned())
}
