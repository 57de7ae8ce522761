//! Reads a cluster's addons, and says how to fetch the images that it lacks.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_bake::{Addon, Cluster, MissingImages, Verification};
use kbake_common::error::{Advise, find};
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_manifests::{
    Layout, LeftAlone, Mapping, ResourcePolicy, Rules, Severity, TextFile, Values,
};

use super::addons::{self, RenderContext, Usage};
use super::mirror::spellings;
use crate::options::verify::{ClusterOptions, VerifyOptions};
use crate::printer::{Printer, quoted};

/// The verification that `options` ask for, including the cluster. It reads the addons' manifests.
pub(crate) fn read_verification(
    options: &VerifyOptions,
    context: &RenderContext,
) -> Result<Verification> {
    let ClusterOptions { cluster: wants_cluster, nodes, addon: paths, images, templates } =
        &options.cluster;
    let values = templates.values_over(Values::default())?;
    let read_addon = |path: &PathBuf| {
        let (inputs, mut sources) =
            templates.load(std::slice::from_ref(path), &[], &values, Usage::Apply, context)?;
        addons::refuse_kustomizations(&inputs)?;
        if let Some(name) = templates
            .charts
            .namespace
            .as_ref()
            .filter(|_| addons::is_chart(path, &templates.charts))
        {
            // This does what `helm install --create-namespace` would.
            let namespace = serde_json::json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
            sources.insert(0, TextFile::new("the namespace", namespace.to_string()));
        }
        addon(addons::without_login(&path.to_string_lossy()), &sources, &context.printer)
    };
    let addons = paths.iter().map(read_addon).collect::<Result<_>>()?;
    values.check_all_read()?;
    context.check_used(&templates.charts)?;
    if !wants_cluster {
        return Ok(options.boots());
    }
    let cluster = Cluster {
        nodes: nodes.unwrap_or(Cluster::default().nodes),
        addons,
        images: images.clone(),
        is_mirror_of,
    };
    Ok(Verification { cluster: Some(cluster), ..options.boots() })
}

fn addon(name: String, sources: &[TextFile], printer: &Printer) -> Result<Addon> {
    let edited = kbake_manifests::edit(sources, &Mapping::default(), &ResourcePolicy::default())?;
    for LeftAlone { file, line, text, reason, severity } in &edited.findings.left_alone {
        if *severity != Severity::Note {
            printer.warn(&format!("{file}:{line}: the cluster gets no image for {text}: {reason}"));
        }
    }
    let images = edited
        .findings
        .images
        .iter()
        .filter(|image| !image.is_artifact)
        .map(|image| image.source.parse());
    let images =
        images.collect::<Result<_>>().with_context(|| format!("cannot use {name}")).invalid()?;

    let manifests = one_stream(sources);
    let is_blank = |line: &str| line.is_empty() || line.starts_with('#') || line == "---";
    if manifests.lines().map(str::trim).all(is_blank) {
        reject!("{name} holds no object"; "name manifests that `kubectl apply` would take");
    }
    Ok(Addon { name, manifests, images })
}

/// Joins `sources` into one stream of YAML with Unix line ends.
fn one_stream(sources: &[TextFile]) -> String {
    let document = |text: &str| {
        let text = match serde_json::from_str::<serde_json::Value>(text) {
            // JSON has escapes, such as `\/`, that kubectl refuses in YAML.
            Ok(json) => json.to_string(),
            Err(_) => text.replace("\r\n", "\n").replace('\r', "\n"),
        };
        format!("---\n{text}\n")
    };
    sources.iter().flat_map(TextFile::split_json_stream).map(document).collect()
}

/// Whether `kbake addons` could rename `source` to `name`, with some `--registry` and `--layout`.
fn is_mirror_of(name: &Reference, source: &Reference) -> bool {
    let path = format!("{}/{}", name.registry(), name.repository());
    let gives_name = |registry: &str, layout| {
        let rules = Rules { registry: Some(registry.to_owned()), layout, ..Rules::default() };
        let Ok(mapping) = Mapping::new(&rules) else { return false };
        let mut moved = spellings(source).into_iter().filter_map(|it| mapping.apply(&it).ok()?);
        moved.any(|it| it.registry() == name.registry() && it.repository() == name.repository())
    };
    let mut registries = path.match_indices('/').map(|(end, _)| &path[..end]);
    let layouts = [Layout::Path, Layout::Host, Layout::Flat];
    registries.any(|registry| layouts.into_iter().any(|layout| gives_name(registry, layout)))
}

/// If `error` is about missing container images, adds a hint with the command that fetches them.
///
/// `how_to_pass` is the flag or key with which the user then names the archive `images`.
pub(crate) fn advise(
    error: anyhow::Error,
    cluster: Option<&Cluster>,
    how_to_pass: &str,
) -> anyhow::Error {
    let (Some(missing), Some(cluster)) = (find::<MissingImages>(&error), cluster) else {
        return error;
    };
    let folder = cluster.images.iter().find(|path| path.is_dir()).map(|it| it.to_string_lossy());
    let mut command =
        format!("kbake mirror --to-archive {}", quoted(folder.as_deref().unwrap_or("images")));
    command.extend(
        missing.images.keys().map(|image| format!(" --image {}", quoted(&image.to_string()))),
    );
    let error = error.hint(format!("fetch them with: {command}"));
    if folder.is_some() { error } else { error.hint(format!("then add {how_to_pass}")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_and_jsons_own_escapes_do_not_reach_kubectl() {
        let texts = ["a: 1\r\nb: 2", "# Old Mac\rc: 3", "{\"d\": \"e\\/f\"}\n{\"g\": 4}"];
        assert_eq!(
            one_stream(&texts.map(|text| TextFile::new("addon", text))),
            "---\na: 1\nb: 2\n---\n# Old Mac\nc: 3\n---\n{\"d\":\"e/f\"}\n---\n{\"g\":4}\n"
        );
    }

    #[test]
    fn an_image_is_known_under_the_name_that_any_layout_gives_it() {
        for (name, source, expected) in [
            ("m.test/k8s/coredns/coredns:1", "registry.k8s.io/coredns/coredns:1", true),
            ("m.test/a/b/quay.io/team/app:1", "quay.io/team/app:1", true),
            ("m.test:5000/quay.io-team-app:1", "quay.io/team/app:1", true),
            ("m.test/library/busybox:1", "busybox:1", true),
            ("m.test/busybox:1", "busybox:1", true),
            ("m.test/other/app:1", "quay.io/team/app:1", false),
            ("m.test/myteam/app:1", "quay.io/team/app:1", false),
        ] {
            let found = is_mirror_of(&name.parse().unwrap(), &source.parse().unwrap());
            assert_eq!(found, expected, "{name}");
        }
    }
}
