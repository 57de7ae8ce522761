//! Finds the manifests that the paths name, reads them, and renders those that are templates.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::reject;
use kbake_manifests::{Source, Syntax, Values, builtin_addons};
use walkdir::{DirEntry, WalkDir};

use crate::printer::Printer;

#[derive(clap::Args)]
#[command(next_help_heading = "Templates")]
pub(in crate::commands) struct TemplateOptions {
    /// Which kind of template the inputs are
    #[arg(long, value_enum, value_name = "KIND", default_value = "auto")]
    template: Template,
    /// Take top-level variables from a YAML or JSON file
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// Take `pillar` from a Salt pillar file
    #[arg(long, value_name = "FILE")]
    pillar: Vec<PathBuf>,
    /// Set one typed value, as in pillar.dns_replicas=2
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Template {
    /// Go by each file's extension and text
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

/// Where a manifest is from.
pub(super) struct Input {
    /// What messages call it.
    pub(super) name: String,
    /// Its file, unless it is built in or standard input.
    pub(super) path: Option<PathBuf>,
    /// Its path below `--output`.
    pub(super) output: PathBuf,
    pub(super) rendered: bool,
}

impl TemplateOptions {
    /// The inputs, and the rendered text of each. Folders are searched everywhere but in `skip`.
    pub(super) fn load(
        &self,
        paths: &[PathBuf],
        skip: &[&Path],
        printer: &Printer,
    ) -> Result<(Vec<Input>, Vec<Source>)> {
        let values = self.values()?;
        let prepare =
            |source: Source, path: Option<PathBuf>, relative: &Path, syntax: Option<Syntax>| {
                let name = source.name().to_owned();
                let source = match syntax {
                    Some(syntax) => {
                        syntax.render(&source, &values, path.as_deref().and_then(Path::parent))?
                    }
                    None => {
                        self.warn_of_blanks(&source, &values, printer);
                        source
                    }
                };
                let output = if syntax.is_some() {
                    without_template_extension(relative)
                } else {
                    relative.into()
                };
                Ok((Input { name, path, output, rendered: syntax.is_some() }, source))
            };
        if paths.is_empty() {
            let builtin = |source: Source| {
                let name = PathBuf::from(source.name());
                prepare(source, None, &name, Some(Syntax::Jinja))
            };
            return builtin_addons().into_iter().map(builtin).collect();
        }

        // Values that lie among the manifests are not manifests.
        let skipped = self
            .values
            .iter()
            .chain(&self.pillar)
            .map(PathBuf::as_path)
            .chain(skip.iter().copied());
        let skipped = skipped.filter_map(|path| path.canonicalize().ok()).collect();
        let mut seen = HashSet::new();
        let files =
            paths.iter().map(|path| files(path, &skipped, printer)).collect::<Result<Vec<_>>>()?;
        let is_new =
            |(path, _): &(PathBuf, _)| seen.insert(path.canonicalize().unwrap_or(path.clone()));
        let files: Vec<_> = files.into_iter().flatten().filter(is_new).collect();
        let on_disk: Vec<_> =
            files.iter().map(|(path, _)| path.as_path()).filter(|path| !is_stdin(path)).collect();
        let mut opened = Source::open_all(&on_disk).into_iter();
        let load = |(path, relative): (PathBuf, PathBuf)| {
            let Some(source) = (!is_stdin(&path)).then(|| opened.next()).flatten().transpose()?
            else {
                let source = Source::read("<stdin>", std::io::stdin().lock())?;
                return prepare(source, None, Path::new("stdin.yaml"), self.syntax(|| None));
            };
            let syntax =
                self.syntax(|| Syntax::of_name(&path).or_else(|| Syntax::of_text(source.text())));
            prepare(source, Some(path), &relative, syntax)
        };
        files.into_iter().map(load).collect()
    }

    /// Warns of a file that is taken as plain, though it seems to ask for a value that was given.
    fn warn_of_blanks(&self, source: &Source, values: &Values, printer: &Printer) {
        let given = !(self.values.is_empty() && self.pillar.is_empty() && self.set.is_empty());
        if given
            && matches!(self.template, Template::Auto)
            && let Some(name) = values.printed_by(source.text())
        {
            printer.warn(&format!(
                "{} was not rendered, though it seems to read `{name}`; if it is a template, pass --template jinja",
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

    fn values(&self) -> Result<Values> {
        let mut values = Values::default();
        let set =
            |values: &mut Values| self.set.iter().try_for_each(|assignment| values.set(assignment));
        self.values.iter().try_for_each(|path| values.add_file(&Source::open(path)?))?;
        // Before the pillar, which can read grains, and after it, which must not override them.
        set(&mut values)?;
        self.pillar.iter().try_for_each(|path| values.add_pillar(&Source::open(path)?))?;
        set(&mut values)?;
        Ok(values)
    }
}

/// The manifests that `path` names, none of which may be a template.
pub(in crate::commands) fn read_rendered(path: &Path, printer: &Printer) -> Result<Vec<Source>> {
    let read = |(path, _): (PathBuf, PathBuf)| {
        if is_stdin(&path) {
            return Source::read("<stdin>", std::io::stdin().lock());
        }
        if Syntax::of_name(&path).is_some() {
            reject!("{} is a template", path.display(); "render it with `kbake addons --output DIR`, and name that folder");
        }
        Source::open(&path)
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
            // A broken link or a loop matters only if it was to be a manifest.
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

fn is_manifest(path: &Path) -> bool {
    let has_extension = |path: &Path, known: &[&str]| {
        path.extension().is_some_and(|extension| {
            known.iter().any(|known| extension.eq_ignore_ascii_case(known))
        })
    };
    let bare = without_template_extension(path);
    // `Makefile.in` and `script.sed` are no manifests, but `service.j2` is.
    has_extension(&bare, &["yaml", "yml", "json", "manifest"])
        || bare.extension().is_none() && has_extension(path, &["j2", "jinja"])
}

fn without_template_extension(path: &Path) -> PathBuf {
    if Syntax::of_name(path).is_some() { path.with_extension("") } else { path.into() }
}
