//! Finds the manifests that the paths name, reads them, and renders those that are templates.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::setting::Setting;
use kbake_common::{privacy, reject};
use kbake_manifests::{Syntax, TextFile, Values, builtin_addons};
use walkdir::{DirEntry, WalkDir};

use super::files::real_path;
use crate::options::addons::{Template, TemplateOptions};
use crate::printer::Printer;

const SET: Setting = Setting::new("set");
const TEMPLATE: Setting = Setting::new("template");

/// One manifest of a run.
pub(crate) struct Input {
    /// The name by which messages refer to it.
    pub(crate) name: String,
    /// Its file, unless it is built in or standard input.
    pub(crate) path: Option<PathBuf>,
    /// Its path below the output folder.
    pub(crate) output: PathBuf,
    pub(crate) rendered: bool,
    /// The text before it was rendered. It is empty for a plain manifest.
    pub(super) template: String,
}

impl TemplateOptions {
    /// Returns the inputs, and the rendered text of each. Folders are searched everywhere but in `skip`.
    pub(crate) fn load(
        &self,
        paths: &[PathBuf],
        skip: &[&Path],
        values: &Values,
        printer: &Printer,
    ) -> Result<(Vec<Input>, Vec<TextFile>)> {
        if paths.is_empty() {
            let render = |source: TextFile| {
                let name = PathBuf::from(source.name());
                self.render(source, None, &name, Some(Syntax::Jinja), values, printer)
            };
            let mut addons = builtin_addons()
                .into_iter()
                .filter_map(|addon| render(addon).transpose())
                .collect::<Result<Vec<_>>>()?;
            // Only the storage class can render to nothing.
            if addons.extract_if(.., |(_, text)| text.text().is_empty()).count() > 0 {
                printer.info(&format!("There is no default storage class, since no cloud is named; {SET} grains.cloud=NAME adds one"));
            }
            return Ok(addons.into_iter().unzip());
        }

        let files = self.find(paths, skip, printer)?;
        let on_disk = files.iter().map(|(path, _)| path.as_path()).filter(|path| !is_stdin(path));
        let mut opened = TextFile::open_all(&Vec::from_iter(on_disk)).into_iter();
        let load = |(path, relative): (PathBuf, PathBuf)| {
            if is_stdin(&path) {
                let source = TextFile::read("<stdin>", std::io::stdin().lock())?;
                let (name, syntax) = (Path::new("stdin.yaml"), self.syntax(|| None));
                return self.render(source, None, name, syntax, values, printer);
            }
            let source = opened.next().expect("each file on disk was opened")?;
            let is_named = paths.contains(&path);
            let top = if is_named { path.as_path() } else { top_folder(&path, &relative, skip) };
            let source = source.restricted_to(privacy::readers_below(top, &path));
            let detect = || Syntax::of_name(&path).or_else(|| Syntax::of_text(source.text()));
            let syntax = self.syntax(detect);
            self.render(source, Some(path), &relative, syntax, values, printer)
        };
        files.into_iter().map(load).filter_map(Result::transpose).collect()
    }

    /// Lists each file under `paths` once, with its path relative to the argument that it is under.
    fn find(
        &self,
        paths: &[PathBuf],
        skip: &[&Path],
        printer: &Printer,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        // A file of values can lie among the manifests, and must not be read as one.
        let value_files = self.values.iter().chain(&self.pillar).map(PathBuf::as_path);
        let skipped = value_files.chain(skip.iter().copied());
        let skipped = skipped.filter_map(|path| path.canonicalize().ok()).collect();

        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for path in paths {
            found.extend(files(path, &skipped, printer)?);
        }
        found.retain(|(path, _)| seen.insert(path.canonicalize().unwrap_or(path.clone())));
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
                Input {
                    name,
                    path,
                    output: relative.into(),
                    rendered: false,
                    template: String::new(),
                },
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
        Ok(Some((Input { name, path, output, rendered: true, template }, rendered)))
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

/// Refuses two inputs for which `place` gives the same path.
pub(crate) fn refuse_same_output(
    inputs: &[Input],
    place: impl Fn(&Input) -> PathBuf,
) -> Result<()> {
    let mut taken = HashMap::new();
    for input in inputs {
        if let Some(other) = taken.insert(place(input), &input.name) {
            reject!("{other} and {} would both be written as {}", input.name, input.output.display(); "leave one out, or give each a run of its own");
        }
    }
    Ok(())
}

/// The manifests that `path` names, none of which may be a template.
pub(crate) fn read_rendered(path: &Path, printer: &Printer) -> Result<Vec<TextFile>> {
    let read = |(path, _): (PathBuf, PathBuf)| {
        if is_stdin(&path) {
            return TextFile::read("<stdin>", std::io::stdin().lock());
        }
        if Syntax::of_name(&path).is_some() {
            reject!("{} is a template", path.display(); "render it with `kbake addons --output DIR`, and name that folder");
        }
        TextFile::open(&path)
    };
    files(path, &HashSet::new(), printer)?.into_iter().map(read).collect()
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
        entry.depth() == 0 || !(hidden || skip())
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
        || bare.extension().is_none() && has_extension(path, &["j2", "jinja"])
}

fn without_template_extension(path: &Path) -> PathBuf {
    if Syntax::of_name(path).is_some() { path.with_extension("") } else { path.into() }
}
