//! Finds the manifests that the paths name, reads them, and renders those that are templates.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::setting::Setting;
use kbake_common::{privacy, reject};
use kbake_manifests::{Kustomization, Syntax, TextFile, Values, builtin_addons};
use walkdir::{DirEntry, WalkDir};

use super::chart_source::is_chart;
use super::context::{RenderContext, Usage};
use super::files::real_path;
use super::input::Input;
use super::kustomize::{self, Overlay};
use crate::options::addons::{Template, TemplateOptions};
use crate::printer::Printer;

const SET: Setting = Setting::new("set");
const TEMPLATE: Setting = Setting::new("template");

/// An argument that another program renders as a whole.
enum Package<'p> {
    Chart,
    /// A kustomization, by its folder.
    Kustomization(&'p Path),
}

impl TemplateOptions {
    /// Returns the inputs, and the rendered text of each. Folders are searched everywhere but in `skip`.
    pub(crate) fn load(
        &self,
        paths: &[PathBuf],
        skip: &[&Path],
        values: &Values,
        usage: Usage,
        context: &RenderContext,
    ) -> Result<(Vec<Input>, Vec<TextFile>)> {
        let printer = &context.printer;
        let render = |source, path, relative: &Path, syntax| {
            self.render(source, path, relative, syntax, values, printer)
        };
        if paths.is_empty() {
            let render_builtin = |source: TextFile| {
                let name = PathBuf::from(source.name());
                render(source, None, &name, Some(Syntax::Jinja))
            };
            let mut addons = builtin_addons()
                .into_iter()
                .filter_map(|addon| render_builtin(addon).transpose())
                .collect::<Result<Vec<_>>>()?;
            // Only the storage class can render to nothing.
            if addons.extract_if(.., |(_, text)| text.text().is_empty()).count() > 0 {
                printer.info(&format!("There is no default storage class, since no cloud is named; {SET} grains.cloud=NAME adds one"));
            }
            return Ok(addons.into_iter().unzip());
        }

        let packages: HashMap<_, _> = paths
            .iter()
            .filter_map(|path| Some((path.as_path(), self.package(path, paths, usage)?)))
            .collect();
        let files = self.find(paths, &packages, skip, usage, printer)?;
        let on_disk = files.iter().map(|(path, _)| path.as_path());
        let on_disk =
            Vec::from_iter(on_disk.filter(|path| !is_stdin(path) && !packages.contains_key(path)));
        // Telling a template by its text takes a parse, so it is done on all cores.
        let detect = |path: &Path, source: &TextFile| {
            self.syntax(|| Syntax::of_name(path).or_else(|| Syntax::of_text(source.text())))
        };
        let mut opened = TextFile::open_all(&on_disk, detect).into_iter();

        let mut loaded = Vec::new();
        for (path, relative) in files {
            match packages.get(path.as_path()) {
                Some(Package::Chart) => {
                    loaded.extend(self.render_chart(&path, skip, values, usage, context)?)
                }
                Some(Package::Kustomization(folder)) => {
                    let overlay = Overlay::read(folder, context.kubernetes_for(&self.charts))?;
                    warn_of_unread(&path, &overlay, skip, printer)?;
                    loaded.push(overlay.build(usage, context)?);
                }
                None if is_stdin(&path) => {
                    let source = TextFile::read("<stdin>", std::io::stdin().lock())?;
                    let (name, syntax) = (Path::new("stdin.yaml"), self.syntax(|| None));
                    loaded.extend(render(source, None, name, syntax)?);
                }
                None => {
                    let (syntax, source) = opened.next().expect("each file on disk was opened")?;
                    let is_named = paths.contains(&path);
                    let top =
                        if is_named { path.as_path() } else { top_folder(&path, &relative, skip) };
                    let source = source.restricted_to(privacy::readers_below(top, &path));
                    loaded.extend(render(source, Some(path), &relative, syntax)?);
                }
            }
        }
        Ok(loaded.into_iter().unzip())
    }

    /// What `path`, which is one of `paths`, is if it is not read file by file.
    fn package<'p>(&self, path: &'p Path, paths: &[PathBuf], usage: Usage) -> Option<Package<'p>> {
        if self.template == Template::None {
            return None;
        }
        // A shell's `*.yaml` names a kustomization together with its files.
        let is_alone =
            || paths.iter().all(|other| other == path || other.parent() != path.parent());
        let folder = match kustomize::file_in(path) {
            Some(_) => Some(path),
            None => kustomize::folder_of(path).filter(|_| path.is_file() && is_alone()),
        };
        match folder {
            // The images of a folder are those of its build, and of the manifests beside that.
            Some(_) if usage == Usage::ListImages && path.is_dir() => None,
            Some(_) if usage.keeps_files() => None,
            Some(folder) => Some(Package::Kustomization(folder)),
            None => is_chart(path, &self.charts).then_some(Package::Chart),
        }
    }

    /// Lists each package and each file under `paths` once, a file with its path relative to its argument.
    fn find(
        &self,
        paths: &[PathBuf],
        packages: &HashMap<&Path, Package<'_>>,
        skip: &[&Path],
        usage: Usage,
        printer: &Printer,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        // A file of values can lie among the manifests, and must not be read as one.
        let value_files = self.values.iter().chain(&self.pillar).map(PathBuf::as_path);
        let skipped = value_files.chain(skip.iter().copied()).chain(packages.keys().copied());
        let skipped = skipped.filter_map(|path| path.canonicalize().ok()).collect();

        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for path in paths {
            if packages.contains_key(path.as_path()) {
                found.push((path.clone(), PathBuf::new()));
            } else {
                found.extend(files(path, &skipped, printer)?);
            }
        }
        found.retain(|(path, _)| seen.insert(path.canonicalize().unwrap_or(path.clone())));
        let chart_folder = |(path, _): &(PathBuf, PathBuf)| {
            let is_chart_file =
                path.ends_with("Chart.yaml") && path.with_file_name("templates").is_dir();
            Some(path.parent().filter(|_| is_chart_file && !paths.contains(path))?.to_owned())
        };
        let charts = Vec::from_iter(
            found.iter().filter(|_| self.template != Template::None).filter_map(chart_folder),
        );
        for chart in charts {
            if !usage.keeps_files() {
                reject!("{} is a chart among the manifests", chart.display();
                    "name its folder as a path of its own too, so that Helm renders it");
            }
            let templates = chart.join("templates");
            printer.warn(&format!(
                "skipped {}: kbake does not edit a chart's templates",
                templates.display()
            ));
            found.retain(|(path, _)| !path.starts_with(&templates));
        }
        Ok(found)
    }

    /// Renders `source` if it has a `syntax`. Returns `None` for a file that only defines macros.
    fn render(
        &self,
        source: TextFile,
        path: Option<PathBuf>,
        relative: &Path,
        syntax: Option<Syntax>,
        values: &Values,
        printer: &Printer,
    ) -> Result<Option<(Input, TextFile)>> {
        let name = source.name().to_owned();
        let Some(syntax) = syntax else {
            self.warn_if_unrendered(&source, values, printer);
            return Ok(Some((
                Input { name, path, output: relative.into(), ..Input::default() },
                source,
            )));
        };
        let rendered = syntax.render(&source, values)?;
        if syntax.is_library(&source, &rendered) {
            printer.detail(&format!("skipped {name}: it only defines macros"));
            return Ok(None);
        }
        let output = without_template_extension(relative);
        let template = source.text().to_owned();
        Ok(Some((
            Input { name, path, output, rendered: true, template, new_chart: None },
            rendered,
        )))
    }

    /// Warns if a file that is not treated as a template has `{{ name`, and `name` was given a value.
    fn warn_if_unrendered(&self, source: &TextFile, values: &Values, printer: &Printer) {
        let given = !(self.values.is_empty() && self.pillar.is_empty() && self.set.is_empty());
        if given
            && matches!(self.template, Template::Auto)
            && let Some(name) = values.printed_by(source.text())
        {
            printer.warn(&format!(
                "{} was not rendered, though it seems to read `{name}`; if it is a template, pass {TEMPLATE} jinja",
                source.name()
            ));
        }
    }

    fn syntax(&self, detect: impl FnOnce() -> Option<Syntax>) -> Option<Syntax> {
        match self.template {
            Template::Auto => detect(),
            Template::Jinja => Some(Syntax::Jinja),
            Template::Pillar => Some(Syntax::Pillar),
            Template::Env => Some(Syntax::Env),
            Template::None => None,
        }
    }

    /// The user's values, merged over the `values` that are the defaults.
    pub(crate) fn values_over(&self, mut values: Values) -> Result<Values> {
        let set =
            |values: &mut Values| self.set.iter().try_for_each(|assignment| values.set(assignment));
        self.values.iter().try_for_each(|path| values.add_file(&TextFile::open(path)?))?;
        // `--set` is applied twice: a pillar file can read its values, and must not override them.
        set(&mut values)?;
        self.pillar.iter().try_for_each(|path| values.add_pillar(&TextFile::open(path)?))?;
        set(&mut values)?;
        Ok(values)
    }
}

/// The highest folder whose mode counts for the file at `path`, which is `relative` to an argument.
///
/// That is the argument, unless it also holds one of the `outputs`, as a checkout does. Then it
/// protects the copy just as it protects the source.
fn top_folder<'p>(path: &'p Path, relative: &Path, outputs: &[&Path]) -> &'p Path {
    let above = |levels| path.ancestors().nth(levels).unwrap_or(path);
    let depth = relative.iter().count();
    let is_in_argument = |output: &&Path| {
        !output.is_file() && real_path(output).starts_with(real_path(above(depth)))
    };
    if outputs.iter().any(is_in_argument) { above(depth.saturating_sub(1)) } else { above(depth) }
}

/// The files that `path` names, each with its path relative to that.
fn files(
    path: &Path,
    skipped: &HashSet<PathBuf>,
    printer: &Printer,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    if is_stdin(path) || !path.is_dir() {
        return Ok(vec![(path.into(), path.file_name().unwrap_or_default().into())]);
    }
    let wanted = |entry: &DirEntry| {
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let skip = || {
            !skipped.is_empty()
                && entry.path().canonicalize().is_ok_and(|path| skipped.contains(&path))
        };
        entry.depth() == 0 || !(hidden || skip() || holds_kustomizes_charts(entry))
    };
    let mut files = Vec::new();
    for entry in
        WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(wanted)
    {
        let entry = match entry {
            // A broken link or a loop is an error only if it has the name of a manifest.
            Err(error)
                if error.path().is_some_and(|path| path.is_symlink() && !is_manifest(path)) =>
            {
                continue;
            }
            entry => entry.invalid()?,
        };
        if entry.file_type().is_file() && is_manifest(entry.path()) {
            files.push((entry.path().into(), entry.path().strip_prefix(path)?.into()));
        } else if !entry.file_type().is_dir() {
            printer
                .detail(&format!("skipped {}: not named like a manifest", entry.path().display()));
        }
    }
    if files.is_empty() {
        reject!(
            "{} holds no manifest", path.display();
            "in a folder, kbake reads .yaml, .yml, .json and .manifest files and templates of them; name any other file itself"
        );
    }
    Ok(files)
}

/// Names the manifests below the argument `path` that its kustomization does not read.
fn warn_of_unread(path: &Path, overlay: &Overlay, skip: &[&Path], printer: &Printer) -> Result<()> {
    let skipped = skip.iter().filter_map(|path| path.canonicalize().ok()).collect();
    for (file, _) in files(path, &skipped, printer)? {
        if !overlay.files.contains(&real_path(&file)) {
            printer.warn(&format!(
                "left out {}, which the kustomization does not read",
                file.display()
            ));
        }
    }
    Ok(())
}

/// Whether `entry` is the folder in which kustomize keeps the charts of a kustomization's `helmCharts`.
fn holds_kustomizes_charts(entry: &DirEntry) -> bool {
    let is_chart_home = || {
        let folder = entry.path().parent()?;
        let file = TextFile::open(&kustomize::file_in(folder)?).ok()?;
        // A kustomization that cannot be parsed gets its own error later.
        let home =
            Kustomization::parse(&file).map_or(Some("charts".into()), |parsed| parsed.chart_home);
        Some(folder.join(home?) == entry.path())
    };
    entry.file_type().is_dir() && is_chart_home() == Some(true)
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub(crate) fn is_manifest(path: &Path) -> bool {
    let has_extension = |path: &Path, known: &[&str]| {
        path.extension().is_some_and(|extension| {
            known.iter().any(|known| extension.eq_ignore_ascii_case(known))
        })
    };
    let bare = without_template_extension(path);
    // `Makefile.in` and `script.sed` are not manifests, but `service.j2` is.
    has_extension(&bare, &["yaml", "yml", "json", "manifest"])
        || kustomize::folder_of(path).is_some()
        || bare.extension().is_none() && has_extension(path, &["j2", "jinja"])
}

fn without_template_extension(path: &Path) -> PathBuf {
    if Syntax::of_name(path).is_some() { path.with_extension("") } else { path.into() }
}
