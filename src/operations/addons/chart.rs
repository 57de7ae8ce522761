//! Renders a chart with the user's Helm.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::setting::Setting;
use kbake_common::{privacy, reject};
use kbake_manifests::chart::{ChartMetadata, Rendering};
use kbake_manifests::{TextFile, Values};
use serde_json::json;

use super::chart_source::{Chart, without_login};
use super::context::{RenderContext, Usage, VALUES};
use super::input::Input;
use super::programs::Program;
use crate::options::addons::TemplateOptions;

const KUBE_VERSION: Setting = Setting::new("kube-version");

impl TemplateOptions {
    /// The manifests of the chart `argument`, with its hooks and CRDs.
    pub(super) fn render_chart(
        &self,
        argument: &Path,
        skip: &[&Path],
        values: &Values,
        usage: Usage,
        context: &RenderContext,
    ) -> Result<Vec<(Input, TextFile)>> {
        if usage == Usage::EditFiles {
            reject!("{} is a chart, whose templates kbake does not edit", without_login(&argument.to_string_lossy());
                "use --output, or name its values.yaml to edit that");
        }
        let chart = Chart::open(argument, &self.charts, skip, context)?;
        let name = &chart.name;
        let release = self.charts.release_name.as_ref().unwrap_or(&chart.metadata.name);
        values.count_all_as_read();
        let render = || {
            self.helm_template(&chart, release, context)
                .with_context(|| format!("cannot render {name}"))
                .invalid()
        };
        let mut rendering = Rendering::new(&render()?);
        let mut mode = chart.mode & values.mode();
        if usage != Usage::ListImages {
            let stable_mode = context.check_stable(name, &mut rendering, &render()?)?;
            if usage == Usage::Install && stable_mode != privacy::PUBLIC {
                reject!("a rendered copy of {name} would replace its password or certificate at each upgrade";
                    "have the chart use a Secret that is in the cluster already, through {VALUES}");
            }
            mode &= stable_mode;
            if let Some(file) = &chart.local_secret {
                let problem = format!(
                    "{name} holds {}, which its .helmignore does not leave out",
                    file.display()
                );
                mode &= context.refuse_or_warn(&problem, "its manifests may hold that secret")?;
            }
        }

        let input = |name: String, output: PathBuf, new_chart: Option<PathBuf>, text: String| {
            let text = TextFile::new(&name, text).restricted_to(mode);
            (Input { name, output, rendered: true, new_chart, ..Input::default() }, text)
        };
        if usage == Usage::Install {
            let mut files = rendering.chart_files();
            files.insert("Chart.yaml".into(), chart_file(&chart.metadata));
            let in_new_chart = |(path, text): (String, String)| {
                input(
                    format!("{release}/{path}"),
                    Path::new(release).join(path),
                    Some(release.into()),
                    text,
                )
            };
            return Ok(files.into_iter().map(in_new_chart).collect());
        }
        if usage == Usage::Apply {
            let hooks = rendering.remove_other_hooks().join(", ");
            if !hooks.is_empty() {
                context.printer.warn(&format!(
                    "left out the hooks of {name} for a test, an uninstall or a rollback, which `kubectl apply` would run at once: {hooks}"
                ));
            }
            self.charts.namespace.iter().for_each(|namespace| rendering.set_namespace(namespace));
        }
        Ok(vec![input(
            format!("{name} (rendered)"),
            format!("{release}.yaml").into(),
            None,
            rendering.text(),
        )])
    }

    fn helm_template(
        &self,
        chart: &Chart,
        release: &str,
        context: &RenderContext,
    ) -> Result<String> {
        let options = &self.charts;
        // Without the flag, Helm would take the namespace of whoever's kubeconfig it finds.
        let mut flags =
            vec![format!("--namespace={}", options.namespace.as_deref().unwrap_or("default"))];
        let kubernetes = context.kubernetes_for(options);
        flags.extend(kubernetes.map(|version| format!("--kube-version={version}")));
        flags.extend(options.api_versions.iter().map(|api| format!("--api-versions={api}")));
        for path in &self.values {
            if !path.is_file() {
                reject!("{} can be read only once, and Helm must read it too", path.display(); "save the values in a file");
            }
            // Helm reads this flag as a line of CSV.
            flags.push(format!("--values=\"{}\"", path.to_string_lossy().replace('"', "\"\"")));
        }
        flags.extend(self.set.iter().map(|assignment| format!("--set={assignment}")));
        let rendered = Program::Helm.run(|_, helm| {
            helm.args(["template", "--include-crds"])
                .args(&flags)
                .args(["--", release])
                .arg(&chart.path)
        });
        match rendered {
            Err(error) if kubernetes.is_none() && error.to_string().contains("kubeVersion") => {
                Err(error.hint(format!("name your cluster's version with {KUBE_VERSION}")))
            }
            rendered => rendered,
        }
    }
}

/// The `Chart.yaml` of a rendered copy, which has neither dependencies nor values.
fn chart_file(ChartMetadata { name, version, app_version }: &ChartMetadata) -> String {
    let app_version =
        app_version.as_ref().map(|version| format!("appVersion: {}\n", json!(version)));
    format!(
        "apiVersion: v2\nname: {}\nversion: {}\n{}",
        json!(name),
        json!(version),
        app_version.unwrap_or_default()
    )
}
